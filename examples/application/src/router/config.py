"""Reads config.toml."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Config:
    template_path: Path
    document_directory: Path
    top_k: int


def load_config() -> Config:
    values = tomllib.loads((PROJECT_ROOT / "config.toml").read_text(encoding="utf-8"))
    return Config(
        template_path=PROJECT_ROOT / values["template"],
        document_directory=PROJECT_ROOT / values["document_directory"],
        top_k=values["top_k"],
    )
