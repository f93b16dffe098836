"""The job in Inspect. Arguments: CSV file, base URL, calls in flight."""

import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, csv_dataset
from inspect_ai.model import get_model
from inspect_ai.scorer import exact

file, url, concurrency = sys.argv[1:]
cases = csv_dataset(file, FieldSpec(id="reference", input="text", target="expected.team"))
(log,) = eval(
    Task(dataset=cases, scorer=exact()),
    model=get_model("openai-api/local/mock", base_url=url, api_key="none"),
    max_connections=int(concurrency),
    display="none",
    log_realtime=False,
)
assert log.results
print(round(log.results.scores[0].metrics["mean"].value * len(cases)))
