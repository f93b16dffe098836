"""Nearest-neighbor search over the example messages in a directory of Markdown documents."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .encoder import Encoder


@dataclass(frozen=True)
class Example:
    intent: str
    text: str


def load_examples(document_directory: Path) -> list[Example]:
    """Each document's file name is an intent, and each of its list items is an example message."""
    return [
        Example(path.stem, line.removeprefix("- "))
        for path in sorted(document_directory.glob("*.md"))
        for line in path.read_text(encoding="utf-8").splitlines()
        if line.startswith("- ")
    ]


class Retriever:
    def __init__(self, document_directory: Path, encoder: Encoder) -> None:
        self._encoder = encoder
        self._examples = load_examples(document_directory)
        self._embeddings = np.stack([encoder.encode_text(example.text) for example in self._examples])

    def find_examples(self, query: str, top_k: int) -> list[Example]:
        """Return the `top_k` examples with the highest cosine similarity to `query`, highest first."""
        similarities = self._embeddings @ self._encoder.encode_text(query)
        return [self._examples[index] for index in np.argsort(-similarities, stable=True)[:top_k]]
