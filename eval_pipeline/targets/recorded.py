"""The `recorded` kind: answers that were made elsewhere."""

import sqlite3
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from eval_pipeline.errors import InputError
from eval_pipeline.function_worker.json_values import to_json_value
from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.reply_json import parse_json
from eval_pipeline.plans.target_specs import RecordedTarget
from eval_pipeline.targets.protocol import CallError, TargetReply, TargetRequest
from eval_pipeline.targets.reply_parts import decode_if_json
from eval_pipeline.targets.results import REPLY_PARTS, get_reply_parts, populate_reply
from eval_pipeline.targets.values import to_json, to_text
from eval_pipeline.test_sets.formats.rows import read_rows


class RecordedClient:
    def __init__(self, spec: RecordedTarget, questions: Mapping[str, Question], directory: Path) -> None:
        self._file = spec.file
        self._questions = questions
        path = directory / spec.file
        try:
            stat_result = path.stat()
        except OSError as error:
            raise InputError(
                f"Cannot read the recorded answers {path}: {error.strerror}. Paths are relative to the plan."
            ) from None
        self._rows = _load_recording(path.resolve(), (stat_result.st_mtime_ns, stat_result.st_size))

    def prepare_request(self, request: TargetRequest) -> str:
        return to_json({"file": self._file, "reference": request.reference})

    async def send_request(self, request: TargetRequest, prepared: str) -> TargetReply:
        row = self._rows.execute("SELECT parts FROM rows WHERE reference = ?", [request.reference]).fetchone()
        if row is None:
            raise CallError(f"{self._file} has no row with this case's reference.")
        parts = parse_json(row[0])
        if request.turn:
            parts = self._get_turn_parts(parts, request.turn)
        return populate_reply(parts, self._questions, TargetReply(output="", raw=row[0]))

    def _get_turn_parts(self, parts: dict[str, Any], turn: int) -> dict[str, Any]:
        decoded = decode_if_json(parts.get("output"))
        replies = decoded if isinstance(decoded, list) else [parts.get("output")]
        if turn > len(replies):
            raise CallError(
                f"{self._file} has too few replies for this case. Make 'output' a list, one for each turn."
            )
        # The other parts are of the whole conversation, so they must count once.
        return (parts if turn == len(replies) else {}) | get_reply_parts(replies[turn - 1], self._questions)

    async def aclose(self) -> None:
        pass


@lru_cache(maxsize=4)
def _load_recording(path: Path, fingerprint: tuple[int, int]) -> sqlite3.Connection:
    """Index the file at `path`. `fingerprint` invalidates the cache when the file changes."""
    # A database without a name spills to a temporary file, so memory stays flat for any number of rows.
    connection = sqlite3.connect("", check_same_thread=False)
    connection.execute("CREATE TABLE rows (reference TEXT PRIMARY KEY, number INTEGER, parts TEXT)")
    has_output = False
    for number, row in read_rows(path):
        reference = _get_reference(row)
        if not reference:
            raise InputError(f"{path}, row {number}: there is no 'reference'. Give each row its case's.")
        has_output = has_output or "output" in row or "tool_calls" in row
        try:
            parts = to_json(to_json_value({name: row[name] for name in REPLY_PARTS if name in row}))
            connection.execute("INSERT INTO rows VALUES (?, ?, ?)", (reference, number, parts))
        except ValueError as error:
            raise InputError(f"{path}, row {number}: {error}. Simplify the row.") from None
        except sqlite3.IntegrityError:
            [first_row] = connection.execute(
                "SELECT number FROM rows WHERE reference = ?", [reference]
            ).fetchone()
            raise InputError(
                f"{path}, rows {first_row} and {number}: the reference {reference!r} is repeated. Keep one."
            ) from None
    if not has_output:
        raise InputError(f"{path} has no row with an 'output'. Give each row a 'reference' and an 'output'.")
    connection.commit()
    return connection


def _get_reference(row: dict[str, Any]) -> str:
    value = row.get("reference", row.get("id"))
    return "" if value is None else to_text(to_json_value(value)).strip()
