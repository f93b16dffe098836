"""Labels that a person reviewed and confirmed."""

from pathlib import Path

import msgspec

from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.test_sets.revisions import get_set_directory, lock_test_set

CONFIRMATION_COLUMNS = {"id": "UBIGINT", "content": "UBIGINT", "check": "VARCHAR", "label": "VARCHAR"}


class LabelConfirmation(msgspec.Struct):
    """It applies for as long as the case has this text and this label."""

    id: int
    content: int
    check: str
    label: str
    author: str
    time: str


def _get_confirmations_path(store: Store, name: str) -> Path:
    return get_set_directory(store, name) / "keeps.json"


def read_confirmations(store: Store, name: str) -> list[LabelConfirmation]:
    return files.find_record(_get_confirmations_path(store, name), list[LabelConfirmation]) or []


def record_confirmation(store: Store, name: str, confirmation: LabelConfirmation) -> None:
    with lock_test_set(store, name):
        if get_set_directory(store, name).is_dir():
            others = [
                existing
                for existing in read_confirmations(store, name)
                if (existing.id, existing.check) != (confirmation.id, confirmation.check)
            ]
            files.write_record(_get_confirmations_path(store, name), [*others, confirmation])
