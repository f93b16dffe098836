"""Reading the fields of cases in SQL, without running out of memory on long ones."""

from eval_pipeline.store.database import DatabaseSession, quote_literal
from eval_pipeline.store.home import Store
from eval_pipeline.store.test_sets.revisions import Revision, build_cases_sql
from eval_pipeline.store.test_sets.sorting import estimate_mean_text_bytes

_LONG_TEXT_BYTES = 1000
_CHUNK_COUNT = 16


def build_field_sql(name: str) -> str:
    """Return SQL for the field `name` of the case `c`."""
    pointer = "/" + name.replace("~", "~0").replace("/", "~1")
    return f"coalesce(json_extract_string(c.fields, {quote_literal(pointer)}), '')"


def build_visible_text_sql(
    store: Store, db: DatabaseSession, revision: Revision, cases: str | None = None
) -> str:
    """Return a relation of the visible `cases`, on which JSON functions use bounded memory."""
    stored = build_cases_sql(store, revision)
    visible = f"(FROM {cases or stored} WHERE NOT held_out)"
    if estimate_mean_text_bytes(db, stored) < _LONG_TEXT_BYTES:
        return visible
    # Each JSON function takes several times the size of a batch of 2,048 rows. This splits the batches.
    return (
        f"(SELECT c.* FROM {visible} c, range({_CHUNK_COUNT}) WHERE (c.id "
        f"% {_CHUNK_COUNT} + range) % {_CHUNK_COUNT} = 0)"
    )
