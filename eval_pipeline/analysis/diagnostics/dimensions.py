"""The dimensions by which a run's visible cases can be sliced."""

from collections.abc import Sequence
from typing import NamedTuple

from eval_pipeline.analysis.queries.case_text import build_field_sql, build_visible_text_sql
from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.store.database import DatabaseSession, quote_list, quote_literal, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdRange
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import build_labelled_sql

GROUP_DIMENSION, TAG_DIMENSION, LABEL_DIMENSION, LENGTH_DIMENSION = "group", "tag", "label", "length"
_BUILTIN_DIMENSIONS = (GROUP_DIMENSION, TAG_DIMENSION, LABEL_DIMENSION, LENGTH_DIMENSION)
MISSING_VALUE = "(none)"
# Unless it is asked for by name, a field is tried only if it has no more values than this.
_MAX_DISTINCT_VALUES = 100
# A numeric field with more distinct values than this is binned by quartile.
_MAX_DISTINCT_NUMBERS = 12
_MAX_FIELDS = 30


class SliceDimension(NamedTuple):
    name: str
    # Over the case `c`. Tags are a list, and every other value is text.
    sql: str


def _get_field_dimensions(run_context: RunContext) -> dict[str, str]:
    return {
        f"field.{name}" if name.lower() in _BUILTIN_DIMENSIONS else name: name
        for name in run_context.revision.layout.fields
    }


def list_dimension_names(run_context: RunContext) -> list[str]:
    layout, plan = run_context.labels.layout, run_context.version.plan
    availability = (layout.group, layout.tags, any(map(plan.get_label_keys, plan.checks)), True)
    return [
        *(name for name, present in zip(_BUILTIN_DIMENSIONS, availability, strict=True) if present),
        *_get_field_dimensions(run_context),
    ]


def resolve_dimension_names(run_context: RunContext, by: Sequence[str]) -> list[str]:
    known = {name.lower(): name for name in list_dimension_names(run_context)}
    requested = [TAG_DIMENSION if name.lower() == "tags" else name.strip().lower() for name in by]
    for name in requested:
        if name not in known:
            hint = format_suggestion(name, known.values(), "ways to slice it")
            raise InputError(f"{run_context.run.id} cannot be sliced by {name!r}. {hint}")
    return [known[name] for name in dict.fromkeys(requested)]


def find_dimensions(
    store: Store, db: DatabaseSession, run_context: RunContext, names: Sequence[str]
) -> list[SliceDimension]:
    """Return the dimensions in `names`, or else all with few values. The caller handles labels."""
    fields = {name: build_field_sql(field) for name, field in _get_field_dimensions(run_context).items()}
    values = {
        LENGTH_DIMENSION: "coalesce(list_sum([length(text) FOR text IN c.fields ->> '$.*']), 0)"
    } | fields
    candidates = names or list_dimension_names(run_context)[:_MAX_FIELDS]
    expressions = {
        GROUP_DIMENSION: f"""coalesce(c."group", '{MISSING_VALUE}')""",
        TAG_DIMENSION: "list_distinct(c.tags)",
    }
    if measured := [name for name in candidates if name in values]:
        columns = ", ".join(
            f"nullif(({values[name]})::VARCHAR, '') AS v{index}, "
            f"try_cast(v{index} AS DOUBLE) AS v{index}_number"
            for index, name in enumerate(measured)
        )
        profiles = ", ".join(
            f"(count(DISTINCT hash(v{index})), "
            f"count(v{index}) = count(*) FILTER (isfinite(v{index}_number)), "
            f"quantile_disc(v{index}_number, [0.25, 0.5, 0.75, 1]))"
            for index in range(len(measured))
        )
        visible = f"(SELECT {columns} FROM {build_visible_text_sql(store, db, run_context.revision)} c)"
        for name, (distinct, numeric, quartiles) in zip(
            measured, db.fetch_row(f"SELECT {profiles} FROM {visible}"), strict=True
        ):
            if numeric and quartiles and (name == LENGTH_DIMENSION or distinct > _MAX_DISTINCT_NUMBERS):
                expressions[name] = _build_quartile_sql(
                    values[name], quartiles, " characters" * (name == LENGTH_DIMENSION)
                )
            elif names or distinct <= _MAX_DISTINCT_VALUES:
                expressions[name] = (
                    f"coalesce(nullif(left(({values[name]})::VARCHAR, 200), ''), '{MISSING_VALUE}')"
                )
    return [SliceDimension(name, expressions[name]) for name in candidates if name in expressions]


def build_dimension_sql(
    store: Store,
    db: DatabaseSession,
    run_context: RunContext,
    dimensions: Sequence[SliceDimension],
    id_range: IdRange,
) -> str:
    """Return SQL for each visible case's `id` and its dimension values as `d0`, `d1` and so on."""
    text_columns, label_columns = ["id"], ["id"]
    for index, dimension in enumerate(dimensions):
        (label_columns if dimension.name in (GROUP_DIMENSION, TAG_DIMENSION) else text_columns).append(
            f"{dimension.sql} AS d{index}"
        )
    # Through a file, since a join that carries long text runs out of memory.
    path = db.write_parquet(
        f"SELECT {', '.join(text_columns)} FROM "
        f"{id_range.filter_sql(build_visible_text_sql(store, db, run_context.revision))} c"
    )
    if len(label_columns) == 1:
        return scan_parquet(path)
    labelled = id_range.filter_sql(build_labelled_sql(store, run_context.revision, run_context.labels))
    return (
        f"(FROM {scan_parquet(path)} JOIN (SELECT {', '.join(label_columns)} FROM {labelled} c) USING (id))"
    )


def _build_quartile_sql(value: str, quartiles: list[float], unit: str) -> str:
    cuts = sorted({quartile for quartile in quartiles if quartile < quartiles[-1]})
    cut_texts = [f"{cut:,.10g}" for cut in cuts]
    if not cuts:
        return quote_literal(f"{quartiles[-1]:,.10g}{unit}")
    names = [
        f"up to {cut_texts[0]}",
        *map("over {}, up to {}".format, cut_texts, cut_texts[1:], strict=False),
        f"over {cut_texts[-1]}",
    ]
    bucket_index = f"list_sum([(number > cut)::INT FOR cut IN {cuts}::DOUBLE[]])::INT + 1"
    bucket_name = f"({quote_list(name + unit for name in names)})[{bucket_index}]"
    return f"coalesce([{bucket_name} FOR number IN [try_cast({value} AS DOUBLE)]][1], '{MISSING_VALUE}')"
