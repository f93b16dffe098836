"""The pairs of runs that people compared. Verdicts come from the newest labels."""

from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import is_locked, lock_file


class ComparisonMaterialization(msgspec.Struct, frozen=True):
    """A comparison's last materialized state, for change detection."""

    # Empty until Dagster has materialized it too.
    basis: str
    gate: str
    verdicts: dict[str, str]


class RunPair(msgspec.Struct, frozen=True):
    a: str
    b: str
    created: str
    materialised: ComparisonMaterialization | None = None


def _get_pair_path(store: Store, baseline_id: str, candidate_id: str) -> Path:
    return store.home / "comparisons" / f"{baseline_id}~{candidate_id}.json"


def record_pair(
    store: Store,
    baseline_id: str,
    candidate_id: str,
    materialization: ComparisonMaterialization | None = None,
) -> None:
    if not _get_pair_path(store, baseline_id, candidate_id).exists():
        files.create_record(
            _get_pair_path(store, baseline_id, candidate_id),
            RunPair(baseline_id, candidate_id, files.get_timestamp(), materialization),
        )


def list_pair_ids(store: Store) -> list[list[str]]:
    return [
        name.removesuffix(".json").split("~") for name in files.list_entry_names(store.home / "comparisons")
    ]


def find_pair(store: Store, baseline_id: str, candidate_id: str) -> RunPair | None:
    return files.find_record(_get_pair_path(store, baseline_id, candidate_id), RunPair)


def list_pairs(store: Store) -> list[RunPair]:
    """Return the compared pairs, newest first."""
    pairs = (
        find_pair(store, baseline_id, candidate_id) for baseline_id, candidate_id in list_pair_ids(store)
    )
    return sorted(filter(None, pairs), key=lambda pair: pair.created, reverse=True)


def record_materialization(
    store: Store, baseline_id: str, candidate_id: str, materialization: ComparisonMaterialization
) -> None:
    pair = find_pair(store, baseline_id, candidate_id)
    files.write_record(
        _get_pair_path(store, baseline_id, candidate_id),
        RunPair(baseline_id, candidate_id, pair.created if pair else files.get_timestamp(), materialization),
    )


def delete_pair(store: Store, pair: RunPair) -> None:
    _get_pair_path(store, pair.a, pair.b).unlink(missing_ok=True)


def _get_gate_lock_path(store: Store, plan: str, test_set: str) -> Path:
    return store.home / "locks" / f"gate.{plan}~{test_set}"


def lock_gate(store: Store, plan: str, test_set: str) -> AbstractContextManager[None]:
    """Serialize gates of `plan` on `test_set`, or each would pay for the same missing run."""
    return lock_file(_get_gate_lock_path(store, plan, test_set))


def is_gate_locked(store: Store, plan: str, test_set: str) -> bool:
    return is_locked(_get_gate_lock_path(store, plan, test_set))
