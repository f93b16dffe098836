import datetime
import io

import duckdb
import openpyxl
import pytest


def build_workbook(*rows, edit=lambda book: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    edit(book)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def parquet_factory(tmp_path):
    def build_parquet(query):
        duckdb.connect().execute(f"COPY ({query}) TO '{tmp_path}/made.parquet'")
        return (tmp_path / "made.parquet").read_bytes()

    return build_parquet


def test_xlsx_cells_are_read_as_displayed(case_reader):
    values = [7, 7.0, 0.1 + 0.2, 1234567890123456, "007", " a\nb ", True, datetime.date(2024, 1, 31), "#N/A"]
    cases = case_reader(build_workbook(["text"], *([value] for value in values)), "cases.xlsx")
    expected = ["7", "7", "0.3", "1234567890123456", "007", " a\nb ", "TRUE", "2024-01-31", "#N/A"]
    assert [case.fields["text"] for case in cases] == expected


def test_offset_table_keeps_its_row_numbers(error_reader):
    content = build_workbook(
        [], [], [None, "Tickets"], [None, "id", "text"], [None, 1, "a"], [], [None, 1, "b"]
    )
    assert "row 5 and row 7" in error_reader(content, "cases.xlsx")


def test_a_label_merged_down_applies_to_each_row(case_reader):
    rows = [[], [None, "text", "expected"], [None, "a", "x"], [None, "b"], [None, "c"]]
    cases = case_reader(
        build_workbook(*rows, edit=lambda book: book.active.merge_cells("C3:C4")), "cases.xlsx"
    )
    assert [case.labels["*"] for case in cases] == ["x", "x", ""]


def test_the_sheet_with_the_cases_is_chosen_and_named(case_reader, error_reader, notices):
    def add_sheet(header):
        def edit(book):
            sheet = book.create_sheet("Cases")
            sheet.append(header)
            sheet.append(["a", "b"])

        return build_workbook(["Notes"], ["Ask Kim"], edit=edit)

    assert case_reader(add_sheet(["text", "expected"]), "cases.xlsx")[0].fields == {"text": "a"}
    assert "read the sheet 'Cases'" in notices[0]
    assert "any of the sheets" in error_reader(add_sheet(["utterance", "kind"]), "cases.xlsx")


def test_a_formula_without_a_result_is_not_read_as_empty(error_reader):
    assert "cell B2" in error_reader(build_workbook(["text", "expected"], ["a", "=1+1"]), "cases.xlsx")


def test_an_empty_workbook_is_refused(error_reader):
    assert "no cases" in error_reader(build_workbook(), "cases.xlsx")


def test_parquet_types_become_text(case_reader, parquet_factory):
    [case] = case_reader(
        parquet_factory(
            "SELECT 7 AS ID, 7.0::DOUBLE AS a, 1.50 AS b, 'NaN'::DOUBLE AS c, DATE '2024-01-31' AS d, "
            "[{'role': 'user'}] AS e, ['x', 'y'] AS context, {'Team': 'sales', 'urgent': true} AS expected, "
            "NULL::VARCHAR[] AS tags, 0 AS __index_level_0__"
        ),
        "it's [1]*.parquet",
    )
    assert case.fields == {"a": "7", "b": "1.50", "c": "", "d": "2024-01-31", "e": '[{"role": "user"}]'}
    assert (case.reference, case.context, case.tags) == ("7", ["x", "y"], [])
    assert case.labels == {"team": "sales", "urgent": "true"}


def test_parquet_names_that_differ_in_case_are_refused(error_reader, parquet_factory):
    content = parquet_factory("SELECT 'a' AS text, 'b' AS tezt").replace(b"tezt", b"TEXT")
    assert "two columns are named 'text'" in error_reader(content, "cases.parquet")


def test_too_many_parquet_rows_are_refused_before_any_is_read(error_reader, parquet_factory):
    assert "1,000,000" in error_reader(
        parquet_factory("SELECT 'a' AS text FROM range(1000001)"), "cases.parquet"
    )


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_damaged_files_are_refused(error_reader, parquet_factory, suffix):
    valid_content = (
        build_workbook(["text"], ["a"]) if suffix == "xlsx" else parquet_factory("SELECT 'a' AS text")
    )
    for content in (b"text\na\n", valid_content[: len(valid_content) // 2]):
        assert "cannot be read as" in error_reader(content, f"cases.{suffix}")
