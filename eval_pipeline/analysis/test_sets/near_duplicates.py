"""Cases whose texts are equal or nearly so, found by grouping on hashes and never by comparing all pairs."""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from zlib import crc32

from eval_pipeline.analysis.cache import CODE_HASH
from eval_pipeline.metrics.text_utils import normalize_text
from eval_pipeline.names import compute_digest
from eval_pipeline.store.cache import get_cached_table
from eval_pipeline.store.database import DatabaseSession, quote_literal, scan_json_lines, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.test_sets.case_rows import decode_context, decode_fields
from eval_pipeline.store.test_sets.revisions import Revision, build_cases_sql
from eval_pipeline.test_sets.cases import list_chunks

_PUNCTUATION = ".,!?;:\"'…”’。、，！？"
_MIN_WORDS = 4
# A long text's sketch is this many of its words, selected by hash.
_SKETCH_SIZE = 16
# More texts than this that differ in one word are a template, not duplicates.
_MAX_BUCKET_SIZE = 5
_MIN_OVERLAP = 0.85
_LONG_TEXT_CHARS = 300
# Changing a word removes two bigrams and adds two.
_MAX_BIGRAM_DISTANCE = 4
_TEXT_COLUMNS = {"id": "UBIGINT", "held_out": "BOOLEAN", "parts": "VARCHAR[]", "words": "VARCHAR[]"}


def _normalize_text(text: str) -> str:
    """Return `text` with case and whitespace normalized and word-final punctuation removed."""
    words = normalize_text(text, ignore_case=True).split()
    return " ".join(filter(None, [word.rstrip(_PUNCTUATION) for word in words]))


def _iter_normalized_texts(
    store: Store, db: DatabaseSession, revision: Revision
) -> Iterator[dict[str, object]]:
    # In Python, a case at a time: DuckDB splits thousands of texts at once, and long ones exhaust its memory.
    query = f"SELECT id, held_out, fields, context FROM {build_cases_sql(store, revision)}"
    for case_id, held_out, fields, context in db.stream_rows(query):
        field_values = decode_fields(fields)
        parts = [_normalize_text(field_values.get(name, "")) for name in revision.layout.fields]
        if revision.layout.context:
            parts.append(_normalize_text(" ".join(list_chunks(decode_context(context)))))
        if words := list(set(" ".join(parts).split())):
            if len(words) > _SKETCH_SIZE:
                words = sorted(words, key=lambda word: crc32(word.encode()))[:_SKETCH_SIZE]
            yield {"id": case_id, "held_out": held_out, "parts": parts, "words": words}


class NearDuplicateIndex:
    """`texts` has each case's `text` hash. `near` pairs a `text` with each near-duplicate `other`."""

    def __init__(self, store: Store, db: DatabaseSession, revision: Revision) -> None:
        self._db = db

        @cache
        def write_sketches() -> str:
            texts = scan_json_lines(
                db.spool_records(_iter_normalized_texts(store, db, revision)), _TEXT_COLUMNS
            )
            hashed = "hash(array_to_string(parts, chr(10))) AS text, [hash(word) FOR word IN words] AS sketch"
            return scan_parquet(db.write_parquet(f"SELECT id, held_out, parts, {hashed} FROM {texts}", 2048))

        def texts() -> Path:
            return db.write_parquet(f"SELECT * EXCLUDE (sketch) FROM {write_sketches()}", 2048)

        def write_near_pairs() -> Path:
            pairs = scan_json_lines(
                db.spool_records(self._iter_near_pairs(write_sketches())),
                {"text": "UBIGINT", "other": "UBIGINT"},
            )
            return db.write_parquet(f"FROM {pairs}")

        cache_key = compute_digest(revision.cases_file, *revision.layout.fields)
        self.texts = get_cached_table(store, db, revision, f"texts-{cache_key}", CODE_HASH, texts)
        self.near = get_cached_table(store, db, revision, f"near-{cache_key}", CODE_HASH, write_near_pairs)

    def _iter_near_pairs(self, sketched: str) -> Iterator[dict[str, int]]:
        # Two sketches share a key when at most one word of each is missing from the other.
        keys = scan_parquet(
            self._db.write_parquet(
                "SELECT text, xor(whole, unnest(list_append(sketch, 0::UBIGINT))) AS key FROM "
                f"(SELECT *, list_bit_xor(sketch) AS whole FROM {sketched} "
                f"WHERE len(sketch) >= {_MIN_WORDS})"
            )
        )
        shared = f"SELECT key FROM {keys} GROUP BY key HAVING min(text) != max(text)"
        members = f"SELECT DISTINCT key, text FROM {keys} SEMI JOIN ({shared}) USING (key)"
        query = f"""WITH members AS MATERIALIZED
                (FROM ({members}) QUALIFY count(*) OVER (PARTITION BY key) <= {_MAX_BUCKET_SIZE}),
            pairs AS (SELECT DISTINCT a.text, b.text AS other FROM members a JOIN members b
                ON a.key = b.key AND a.text < b.text),
            wording AS (SELECT DISTINCT ON (text) text, parts
                FROM {self.texts} SEMI JOIN members USING (text))
            SELECT pairs.text, other, a.parts, b.parts
            FROM pairs JOIN wording a ON a.text = pairs.text JOIN wording b ON b.text = other"""
        for text, other, parts, other_parts in self._db.stream_rows(query):
            # Field by field, or a long shared document would hide that two questions about it differ.
            if all(map(_is_near_duplicate, parts, other_parts, strict=False)):
                yield {"text": text, "other": other}
                yield {"text": other, "other": text}

    def count_holdout_duplicates(self) -> int:
        """Return the count of held-out cases that have a visible duplicate."""
        visible = f"SELECT text FROM {self.texts} WHERE NOT held_out"
        duplicates = f"{visible} UNION ALL SELECT other FROM {self.near} WHERE text IN ({visible})"
        return int(
            self._db.fetch_row(
                f"SELECT count(*) FROM {self.texts} WHERE held_out AND text IN ({duplicates})"
            )[0]
        )

    def count_quoted_cases(self, examples: Collection[str], prompts: Collection[str]) -> tuple[int, int]:
        """Count the visible and the held-out cases with a field in `examples` or within one of `prompts`."""
        example_texts = scan_json_lines(
            self._db.spool_records({"text": _normalize_text(text)} for text in examples), {"text": "VARCHAR"}
        )
        is_sentence = f"part LIKE '%{' %' * (_MIN_WORDS - 1)}'"
        conditions = [f"part IN (SELECT text FROM {example_texts})"]
        conditions += [
            f"({is_sentence} AND contains({quote_literal(_normalize_text(prompt))}, part))"
            for prompt in prompts
        ]
        visible, held_out = self._db.fetch_row(
            "SELECT count(DISTINCT id) FILTER (NOT held_out), count(DISTINCT id) FILTER (held_out) "
            f"FROM (SELECT id, held_out, unnest(parts) AS part FROM {self.texts}) "
            f"WHERE part != '' AND ({' OR '.join(conditions)})"
        )
        return visible, held_out


def _is_near_duplicate(left: str, right: str) -> bool:
    if left == right:
        return True
    if len(left) > _LONG_TEXT_CHARS:
        # Any two long texts share most of their character trigrams.
        left_bigrams, right_bigrams = (set(pairwise(text.split())) for text in (left, right))
        return len(left_bigrams ^ right_bigrams) <= _MAX_BIGRAM_DISTANCE
    left_trigrams, right_trigrams = (
        {text[index : index + 3] for index in range(max(1, len(text) - 2))} for text in (left, right)
    )
    return 2 * len(left_trigrams & right_trigrams) >= _MIN_OVERLAP * (
        len(left_trigrams) + len(right_trigrams)
    )
