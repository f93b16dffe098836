"""References for the cases of a file that has none."""

import hashlib
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import IO

import msgspec

from eval_pipeline.test_sets.cases import Case, Context

_REFERENCE_LENGTH = 16
_BATCH_BYTES = 1 << 20
_encode_json = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def derive_reference(fields: Mapping[str, str], context: Context | None) -> str:
    """Return the reference of the first case with these inputs. Stored sets depend on it never changing."""
    inputs = _encode_json([sorted([pair for pair in fields.items() if pair[1]]), context or None])
    # Git and editors change line endings and Unicode normalization, which must not change the reference.
    if b"\\r" in inputs:
        chunks = [context] if isinstance(context, str) else context or []
        if "\r" in "".join([*fields.values(), *chunks]):
            return derive_reference(
                {name: _normalize_newlines(text) for name, text in fields.items()},
                _normalize_newlines(context)
                if isinstance(context, str)
                else list(map(_normalize_newlines, chunks)),
            )
    if not inputs.isascii():
        inputs = unicodedata.normalize("NFC", inputs.decode()).encode()
    # The letter stops a spreadsheet from reading the reference as a number.
    return "c" + hashlib.sha256(inputs).hexdigest()[: _REFERENCE_LENGTH - 1]


def assign_references(cases: Iterable[Case]) -> Iterator[Case]:
    """Yield `cases` in order, with duplicate inputs numbered `c…`, `c…-2`, `c…-3`.

    The numbering depends on their other content, not their order. That needs a full pass, so the
    cases are spooled to a temporary file.
    """
    with tempfile.SpooledTemporaryFile(max_size=8 * _BATCH_BYTES) as spool:
        duplicate_references = _write_spool(cases, spool)
        ranks = _rank_duplicates(_read_spool(spool), duplicate_references) if duplicate_references else {}
        for index, case in enumerate(_read_spool(spool)):
            if index in ranks:
                case.reference += f"-{ranks[index]}"
            yield case


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _write_spool(cases: Iterable[Case], spool: IO[bytes]) -> set[str]:
    """Write `cases` to `spool`, and return the references that occur more than once."""
    seen: set[str] = set()
    duplicate_references: set[str] = set()
    for case in cases:
        case.reference = derive_reference(case.fields, case.context)
        (duplicate_references if case.reference in seen else seen).add(case.reference)
        spool.write(_encode_json(case) + b"\n")
    return duplicate_references


def _read_spool(spool: IO[bytes]) -> Iterator[Case]:
    decoder = msgspec.json.Decoder(Case)
    spool.seek(0)
    while block := spool.read(_BATCH_BYTES):
        yield from decoder.decode_lines(block + spool.readline())


def _rank_duplicates(cases: Iterable[Case], duplicate_references: set[str]) -> dict[int, int]:
    """Map the index of each second or later duplicate to its rank."""
    keys = []
    for index, case in enumerate(cases):
        if case.reference in duplicate_references:
            # Labels sort last, so that a label fix renumbers only otherwise identical cases.
            fields = {name: text for name, text in case.fields.items() if text}
            content_hash = _hash_value(
                [case.cluster or "", case.group or "", case.tags or [], fields, case.context or ""]
            )
            labels_hash = _hash_value({check: label for check, label in case.labels.items() if label})
            keys.append(case.reference.encode() + content_hash + labels_hash + index.to_bytes(4))
    keys.sort()
    return {
        int.from_bytes(key[-4:]): rank
        for _, duplicates in groupby(keys, lambda key: key[:_REFERENCE_LENGTH])
        for rank, key in enumerate(duplicates, 1)
        if rank > 1
    }


def _hash_value(value: object) -> bytes:
    return hashlib.sha256(_encode_sorted(value)).digest()[:8]
