"""Computes the differences between two versions."""

from collections.abc import Iterator
from typing import Any

import msgspec

from eval_pipeline.plans.versions import Version


class VersionDifference(msgspec.Struct, omit_defaults=True):
    key: str
    a: Any
    b: Any
    # For a file whose text is stored: a unified diff. Only `plan diff` fills it in.
    text: str | None = None


def diff_versions(baseline: Version, candidate: Version) -> list[VersionDifference]:
    differences = list(_diff_values("", baseline.content, candidate.content))
    for name in sorted(baseline.hashes.keys() & candidate.hashes.keys()):
        is_in_snapshots = baseline.snapshot and candidate.snapshot and name in baseline.functions
        if baseline.hashes[name] != candidate.hashes[name] and not is_in_snapshots:
            differences.append(
                VersionDifference(f"file of {name}", baseline.hashes[name][:12], candidate.hashes[name][:12])
            )
    return differences


def _diff_values(key: str, baseline: Any, candidate: Any) -> Iterator[VersionDifference]:
    if not (isinstance(baseline, dict) and isinstance(candidate, dict)):
        if baseline != candidate and not (baseline in (None, "", [], {}) and candidate in (None, "", [], {})):
            yield VersionDifference(key, baseline, candidate)
        return
    if baseline.keys() == candidate.keys() and list(baseline) != list(candidate):
        yield VersionDifference(f"order of {key}", list(baseline), list(candidate))
    for name in baseline | candidate:
        yield from _diff_values(f"{key}.{name}".lstrip("."), baseline.get(name), candidate.get(name))
