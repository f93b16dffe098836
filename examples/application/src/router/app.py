"""The entry point. The config, template and documents are loaded once, on import."""

from collections import Counter
from collections.abc import Mapping
from string import Template

from .config import load_config
from .encoder import Encoder
from .preprocessing import normalize_message
from .retriever import Retriever

config = load_config()
query_template = Template(config.template_path.read_text(encoding="utf-8"))
retriever = Retriever(config.document_directory, Encoder())


def route_ticket(ticket: Mapping[str, str]) -> dict[str, object]:
    """Return the most frequent intent among the retrieved examples. The most similar one breaks a tie."""
    query = query_template.substitute(message=normalize_message(ticket["text"]))
    examples = retriever.find_examples(query, config.top_k)
    [(intent, _)] = Counter(example.intent for example in examples).most_common(1)
    return {"output": {"intent": intent}, "context": [example.text for example in examples]}
