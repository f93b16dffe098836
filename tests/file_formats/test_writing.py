import csv
import io
import json

import duckdb
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from eval_pipeline.test_sets.cases import Case
from eval_pipeline.test_sets.writing import SetSchema, write_cases, write_rows

FORMATS = ["csv", "jsonl", "parquet"]
OPTIONAL = ["context", "group", "cluster", "tags", "unconfirmed"]

PIECES = [
    *"'\"=+-@,;|\\[] \t\r\n\0\ufeff\u2028é",
    "\r\n",
    "[]",
    '["a"]',
    '{"a": 1}',
    "NA",
    "null",
    "NaN",
    "['a' 'b']",
    "007",
]
TEXT = (
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), min_size=1, max_size=4).map("".join).filter(len)
)
TRIMMED = TEXT.map(str.strip).filter(len)
FIELDS = st.sampled_from(
    ["text", "id", "input", "target", "question", "answer", "ideal", "actual_output", "vars", "=a", "a;\"b'"]
)
CHECKS = st.sampled_from(["*", "team", "output", "tools", "a.b", "a, b"])
CASES = st.builds(
    Case,
    reference=TRIMMED,
    fields=st.dictionaries(FIELDS, TEXT, max_size=4),
    labels=st.dictionaries(CHECKS, TRIMMED, max_size=2),
    context=st.none() | TEXT | st.lists(TEXT | st.just(""), min_size=1, max_size=3),
    group=st.none() | TRIMMED,
    cluster=st.none() | TRIMMED,
    tags=st.none() | st.lists(TEXT, min_size=1, max_size=3),
    unconfirmed=st.none() | st.lists(CHECKS, min_size=1, max_size=2),
)


class Pipe(io.BytesIO):
    seek = tell = None


def export_cases(cases, format):
    layout = SetSchema(
        fields=sorted({name for case in cases for name in case.fields}),
        checks=sorted({check for case in cases for check in case.labels}),
        **{name: any(getattr(case, name) for case in cases) for name in OPTIONAL},
    )
    write_cases(iter(cases), layout, format, out := Pipe())
    return out.getvalue()


def normalise_case(case):
    return Case(
        reference=case.reference,
        fields={name: text for name, text in case.fields.items() if text},
        labels={check: label for check, label in case.labels.items() if label},
        **{name: getattr(case, name) or None for name in OPTIONAL},
    )


def serialise_rows(columns, rows, format):
    write_rows(columns, iter(rows), format, out := Pipe())
    return out.getvalue()


@pytest.mark.parametrize("format", FORMATS)
@settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(cases=st.lists(CASES, min_size=1, max_size=5, unique_by=lambda case: case.reference))
@example(cases=[Case(reference="1", fields={}, context=["size | colour", "a;b"], tags=["a, b", "c"])])
@example(cases=[Case(reference=str(index), fields={}, context="'" * index + '["a"]') for index in range(3)])
@example(
    cases=[Case(reference="'" * index + "=1", fields={"text": "'" * index + "-5"}) for index in range(3)]
)
@example(cases=[Case(reference="1", fields={"input": "a", "target": "b"})])
@example(cases=[Case(reference=x, fields={}, labels={"*": x}) for x in ("NA", "None", "null", "no", "1e3")])
def test_export_then_import_is_the_identity(case_reader, format, cases):
    assert [
        normalise_case(case) for case in case_reader(export_cases(cases, format), f"cases.{format}")
    ] == cases


def test_case_is_serialised_as_one_json_line():
    case = Case(reference="T-1", fields={"text": "é"}, labels={"team": "billing"})
    line = '{"reference": "T-1", "text": "é", "expected": {"team": "billing"}}\n'
    assert export_cases([case], "jsonl").decode() == line


def test_formulas_stay_text_and_numbers_stay_numbers():
    texts = ["=1+1", "+a", "-1+2", "@a", " =a", "\t=a", "-5", "a=b"]
    content = serialise_rows({"=name": "VARCHAR"}, [[text] for text in texts], "csv")
    cells = [cell for [cell] in csv.reader(io.StringIO(content.decode()))]
    assert cells == ["'=name", "'=1+1", "'+a", "'-1+2", "'@a", "' =a", "'\t=a", "-5", "a=b"]


def test_an_apostrophe_in_a_file_that_is_no_export_is_text(case_reader):
    assert case_reader("text\n'-ish' is a suffix\n")[0].fields == {"text": "'-ish' is a suffix"}


COLUMNS = {"a": "VARCHAR", "n": "BIGINT", "x": "DOUBLE", "ok": "BOOLEAN", "more": "JSON"}
ROWS = [["é\ud83d", -7, -0.5, True, {"k": [1, "\ud83d"]}], [None, None, float("nan"), None, None]]


def test_rows_are_serialised_as_csv():
    expected = 'a,n,x,ok,more\né\ufffd,-7,-0.5,true,"{""k"": [1, ""\ufffd""]}"\n,,,,\n'
    assert serialise_rows(COLUMNS, ROWS, "csv").decode() == expected


def test_rows_are_serialised_as_json_lines():
    assert [json.loads(line) for line in serialise_rows(COLUMNS, ROWS, "jsonl").splitlines()] == [
        {"a": "é\ufffd", "n": -7, "x": -0.5, "ok": True, "more": {"k": [1, "\ufffd"]}},
        dict.fromkeys(COLUMNS),
    ]


@pytest.mark.parametrize("count", [0, 2])
def test_rows_are_serialised_as_parquet(tmp_path, count):
    (tmp_path / "rows.parquet").write_bytes(serialise_rows(COLUMNS, ROWS[:count], "parquet"))
    table = duckdb.connect().read_parquet(str(tmp_path / "rows.parquet"))
    assert table.columns == list(COLUMNS)
    assert table.fetchall() == [("é\ufffd", -7, -0.5, True, '{"k": [1, "\ufffd"]}'), (None,) * 5][:count]
