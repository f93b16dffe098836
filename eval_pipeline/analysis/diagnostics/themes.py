"""Failure themes: what the missed cases are about, and what the judge said of them."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from eval_pipeline.analysis.cache import CODE_HASH, get_or_compute
from eval_pipeline.analysis.diagnostics.text_clustering import (
    MIN_CLUSTER_SIZE,
    cluster_texts,
    extract_keywords,
)
from eval_pipeline.analysis.queries.case_text import build_visible_text_sql
from eval_pipeline.analysis.runs.scoring import CheckDefinition, build_scored_sql, build_unpivot_sql
from eval_pipeline.encoder import load_encoder
from eval_pipeline.errors import InputError
from eval_pipeline.names import compute_digest
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.run_context import RunContext

# More misses than this are sampled.
MAX_SAMPLED_MISSES = 500
_MAX_TEXT_CHARS = 400
_MAX_THEMES, _MAX_EXAMPLES = 8, 3

ThemeSource = Literal["cases", "reasons"]
# One judge's reasons are all somewhat similar, so they need a smaller distance.
_MAX_COSINE_DISTANCE: dict[ThemeSource, float] = {"cases": 0.65, "reasons": 0.45}


class MissedCase(NamedTuple):
    reference: str
    text: str
    checks: list[str]


# The total miss count, and the sampled misses.
_MissSamples = dict[ThemeSource, tuple[int, list[MissedCase]]]


class ThemeExample(msgspec.Struct):
    reference: str
    text: str


class FailureTheme(msgspec.Struct, kw_only=True):
    words: list[str]
    # Within the sample.
    misses: int
    # The check that most of them missed.
    check: str
    examples: list[ThemeExample]


class ThemeGroup(msgspec.Struct, kw_only=True):
    # The text that was read: the missed cases' own, or the judge's reasons.
    source: ThemeSource
    misses: int
    read: int
    themes: list[FailureTheme]


class ThemeAnalysis(msgspec.Struct):
    groups: list[ThemeGroup] = []
    # Why theme detection could not run, if it could not.
    unavailable: str | None = None


class _CachedThemes(msgspec.Struct):
    basis: str
    themes: ThemeAnalysis


def _fetch_sample(db: DatabaseSession, query: str, titles: Sequence[str]) -> tuple[int, list[MissedCase]]:
    total, rows = db.fetch_row(
        f"""SELECT count(*), min_by((reference, text, ks), (id, ks[1]), {MAX_SAMPLED_MISSES})
        FROM ({query}) WHERE trim(text) != '' """
    )
    return total, [
        MissedCase(reference, text, [titles[k] for k in check_indices])
        for reference, text, check_indices in rows or ()
    ]


def _sample_misses(store: Store, run_context: RunContext, checks: Sequence[CheckDefinition]) -> _MissSamples:
    plan = run_context.version.plan
    titles = [plan.title(check.check) for check in checks]
    judged = [index for index, check in enumerate(checks) if check.check in plan.judged]
    # The longest field is what a case is about; short ones such as its channel are sliced by instead.
    longest = "list_reverse_sort([(length(text), text) FOR text IN c.fields ->> '$.*'])[1][2]"
    details = ["reasoning"] if judged else []
    with store.open_database() as db:
        scored = build_scored_sql(
            store, db, run_context, checks, carry={"reference": "c.reference"}, details=details
        )
        wrong = (
            f"""{build_unpivot_sql(scored, len(checks))} WHERE NOT """
            f"""held_out AND outcome = 'scored' AND NOT "right" """
        )
        queries: dict[ThemeSource, str] = {}
        if judged:
            queries[
                "reasons"
            ] = f"""SELECT id, reference, left(min_by(reasoning, repeat), {_MAX_TEXT_CHARS}) AS text,
                [k] AS ks FROM {wrong} AND k IN {judged} GROUP BY id, reference, k"""
        missed = f"SELECT id, list_sort(list_distinct(list(k))) AS ks FROM {wrong} GROUP BY id"
        texts = f"""SELECT id, reference, left({longest}, {_MAX_TEXT_CHARS}) AS text
            FROM {build_visible_text_sql(store, db, run_context.revision)} c"""
        queries["cases"] = f"FROM ({texts}) JOIN ({missed}) USING (id)"
        return {source: _fetch_sample(db, query, titles) for source, query in queries.items()}


def _build_themes(source: ThemeSource, misses: list[MissedCase]) -> list[FailureTheme]:
    texts, themes = [miss.text for miss in misses], []
    for indices in cluster_texts(load_encoder(), texts, _MAX_COSINE_DISTANCE[source])[:_MAX_THEMES]:
        members = [misses[index] for index in indices]
        distinct: dict[str, ThemeExample] = {}
        for miss in members:
            distinct.setdefault(miss.text, ThemeExample(miss.reference, miss.text))
        themes.append(
            FailureTheme(
                words=extract_keywords([miss.text for miss in members], texts),
                misses=len(members),
                check=Counter(check for miss in members for check in miss.checks).most_common(1)[0][0],
                examples=list(distinct.values())[:_MAX_EXAMPLES],
            )
        )
    return themes


def find_themes(store: Store, run_context: RunContext, checks: Sequence[CheckDefinition]) -> ThemeAnalysis:
    name = f"misses-{compute_digest(*(check.check for check in checks))}"
    samples = get_or_compute(
        store, [run_context], name, _MissSamples, lambda: _sample_misses(store, run_context, checks)
    )
    large_samples = {source: sample for source, sample in samples.items() if sample[0] >= MIN_CLUSTER_SIZE}
    cache_key = compute_digest(CODE_HASH, repr(large_samples))
    cached = records.read_cache_entry(store, run_context.run, "themes.json", _CachedThemes)
    if cached and cached.basis == cache_key:
        return cached.themes
    try:
        groups = [
            ThemeGroup(source=source, misses=total, read=len(misses), themes=_build_themes(source, misses))
            for source, (total, misses) in large_samples.items()
        ]
    except InputError:
        return ThemeAnalysis(
            unavailable="Failure themes are left out, because the sentence encoder could not be loaded. "
            "It is a 23 MB download from the Hugging Face hub, needed once."
        )
    with contextlib.suppress(OSError):  # A store that cannot be written can still be read.
        records.write_cache_entry(
            store, run_context.run, "themes.json", _CachedThemes(cache_key, ThemeAnalysis(groups))
        )
    return ThemeAnalysis(groups)
