import json

import pytest

from eval_pipeline.test_sets.formats.rows import read_rows

CLEAN = 'reference,text,expected\nT-1,"Hello, é",a\nT-2,"two\nlines",b\n'
SEMICOLONS = 'reference;text;expected\r\nT-1;Hello, é;a\r\nT-2;"two\nlines";b\r\n'


def get_texts(cases):
    return [case.fields["text"] for case in cases]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + SEMICOLONS,
        "sep=;\r\n" + SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        SEMICOLONS.replace(";", "|"),
        SEMICOLONS.replace(";", "; "),
        SEMICOLONS.replace("\r\n", "\r"),
        SEMICOLONS.replace("\r\n", "\r\r\n"),
        SEMICOLONS.replace("\r\n", ";\r\n") + ";;;\r\n",
        "\n" * 30 + CLEAN.replace("T-2", "  \n\nT-2").rstrip(),
        CLEAN.replace("reference,text,expected", " ID,Text ,EXPECTED"),
    ],
)
def test_ordinary_variations_give_the_same_cases(case_reader, content):
    assert case_reader(content) == case_reader(CLEAN)


@pytest.mark.parametrize(
    "title",
    ["Tickets\n", "Tickets, March\n\n", "Tickets;;\n;;\n", "By;Kim;x\nOn;Monday;y\n\n", ";Input;Gold\n"],
)
def test_a_title_is_skipped_with_a_notice(case_reader, notices, title):
    assert case_reader(title + SEMICOLONS) == case_reader(CLEAN)
    assert "skipped a title" in notices[0]


def test_metadata_rows_above_an_unrecognised_header_are_skipped(case_reader):
    table = "utterance,kind\nhi,greeting\n"
    assert case_reader("Report\nBy,Kim\n\n" + table) == case_reader(table)


def test_a_row_of_data_is_never_taken_for_the_header(case_reader):
    assert len(case_reader("utterance,kind\nhi,greeting\n\nwhat,question\nwhy,id\n")) == 3
    assert len(case_reader(",utterance\n0,question\n\n1,hello\n")) == 2


def test_labels_are_not_retyped(case_reader):
    cases = case_reader("text,expected\na,NA\nb,None\nc,null\nd,no\ne,1e3\nf,\n")
    assert [case.labels["*"] for case in cases] == ["NA", "None", "null", "no", "1e3", ""]


@pytest.mark.parametrize(
    "typed",
    [
        ['"never closed', "second", "third"],
        ['"opens', "second", 'a screen of 15"'],
        ['"Hello," she said', "second", "third"],
        ['"Hello"', "second", "third"],
        ['"Hello, you"', 'say "hi"', "third"],
    ],
)
def test_a_tsv_without_quoting_keeps_every_row_and_quote(case_reader, typed):
    assert (
        get_texts(case_reader("text\texpected\n" + "".join(f"{text}\ta\n" for text in typed), "cases.tsv"))
        == typed
    )


@pytest.mark.parametrize(("cell", "text"), [('"a\nb"', "a\nb"), ('"a\tb"', "a\tb"), ('"a ""b"""', 'a "b"')])
def test_a_spreadsheets_tsv_has_quoting(case_reader, cell, text):
    assert get_texts(case_reader(f"text\texpected\n{cell}\ta\nc\tb\n", "cases.tsv")) == [text, "c"]


def test_one_column_of_prose_is_not_split(case_reader):
    assert get_texts(case_reader('text\n"a, b"\nc; d\ne | f\n')) == ["a, b", "c; d", "e | f"]


def test_data_rows_resolve_an_ambiguous_header_delimiter(case_reader):
    assert case_reader("price, EUR;item\n1;pen\n2;ink\n")[0].fields == {"price, eur": "1", "item": "pen"}


def test_a_file_without_a_header_takes_columns(case_reader, error_reader, notices):
    content = "Where is my card, please?\tcard\nStop it, now\tcancel\n"
    assert "--columns" in error_reader(content, "cases.tsv")
    cases = case_reader(content, "cases.tsv", columns=["Text", "expected"])
    assert get_texts(cases) == ["Where is my card, please?", "Stop it, now"]
    assert case_reader("text\texpected\n" + content, "cases.tsv", columns=["text", "expected"]) == cases
    assert "--columns names 3" in error_reader(content, "cases.tsv", columns=["a", "b", "c"])
    case_reader("question,answer\na,b\n", columns=["text", "expected"])
    assert "looks like a header" in notices[-1]


def test_text_files_have_a_case_a_line(case_reader):
    assert get_texts(case_reader('a, b\r\n\r\n "c\td\n', "cases.txt")) == ["a, b", ' "c\td']
    assert case_reader(SEMICOLONS.replace(";", "\t"), "cases.txt") == case_reader(CLEAN)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_must_be_named(case_reader, error_reader, encoding):
    assert "--encoding" in error_reader(CLEAN.encode(encoding))
    assert case_reader(CLEAN.encode(encoding), encoding=encoding) == case_reader(CLEAN)


def test_an_encoding_error_gives_the_line(error_reader):
    assert "line 5002: byte 0xe9" in error_reader(b"text\n" + b"plain\n" * 5000 + b"caf\xe9\n")


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(error_reader, encoding):
    assert "names no text encoding" in error_reader(CLEAN, encoding=encoding)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\n \n", "no cases"),
        ("text,expected\n", "no cases"),
        ("text,expected\na,b\nc, d,e\n", "row 3: found 3 cells"),
        ("text,expected\na, b,\n", "row 2: found 3 cells"),
        ("text,expected\na\n", "row 2: found 1 cell,"),
        ('text,expected\na,b\n"c,d\ne,f\n', "row 3: a quote never closes"),
        ('text,expected\n"a" b,c\n', "row 2: text follows a closing quote"),
        ("text, Text\na,b\n", "two columns are named 'text'"),
        ("text,,expected\na,b,c\n", "column 2 holds 'b' but has no name"),
        ("text,expected\na,b\ntext,expected\nc,d\n", "row 3: the header is repeated"),
        ("price, EUR;item\n1,5;pen\n2,5;ink\n", "sep=;"),
        ("hi,greeting\nhello,greeting\n", "--columns"),
        ("```csv\n" + CLEAN + "```\n", "code fence"),
        ('{"text": "a", "expected": "b"}\n', "looks like JSON"),
    ],
)
def test_a_malformed_file_is_refused_with_its_cause(error_reader, content, cause):
    message = error_reader(content)
    assert "cases.csv" in message
    assert cause in message


@pytest.mark.parametrize(("rows", "word"), [(",(EUR)\npen,2\n", "units"), ("pen,2\nTotal,2\n", "totals")])
def test_units_or_totals_row_emits_a_notice(case_reader, notices, rows, word):
    assert len(case_reader("text,price\n" + rows)) == 2
    assert word in notices[0]


def test_csv_spectrum_files_parse_to_expected_rows(public_data):
    files = sorted((public_data / "csv-spectrum/csvs").glob("*.csv"))
    assert files
    for path in files:
        expected = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_bytes())
        assert [row for _, row in read_rows(path)] == expected, path.name
