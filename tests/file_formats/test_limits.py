import io
import json
import subprocess
import sys
import tracemalloc
import zipfile

import pytest

from eval_pipeline.test_sets import reading
from eval_pipeline.test_sets.cases import MAX_CASE_BYTES
from eval_pipeline.test_sets.formats import json_files, workbook_limits
from eval_pipeline.test_sets.writing import SetSchema, write_cases
from tests.file_formats.test_binary_formats import build_workbook


def serialise_case(text, suffix):
    return f"text\n{text}\n" if suffix == "csv" else json.dumps({"text": text})


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_the_size_of_a_case_is_counted_in_bytes(case_reader, error_reader, suffix):
    text = "é" * (MAX_CASE_BYTES // 2)
    assert case_reader(serialise_case(text, suffix), f"cases.{suffix}")[0].fields == {"text": text}
    assert "2 MB" in error_reader(serialise_case(text + "a", suffix), f"cases.{suffix}")
    assert "2 MB" in error_reader(serialise_case("a" * 40_000_000, suffix), f"cases.{suffix}")


def test_too_many_cases_are_refused(case_reader, error_reader, monkeypatch):
    monkeypatch.setattr(reading, "MAX_CASES", 3)
    monkeypatch.setattr(json_files, "MAX_CASES", 3)
    assert len(case_reader("text\n" + "a\n" * 3)) == 3
    assert "limit for a set" in error_reader("text\n" + "a\n" * 4)
    assert "limit for a set" in error_reader('{"text": "a"}\n' * 4, "cases.jsonl")


@pytest.mark.parametrize("depth", [150, 900, 100_000])
def test_deep_json_is_refused(error_reader, depth):
    assert "100 levels" in error_reader('{"text": ' + "[" * depth + "]" * depth + "}", "cases.jsonl")


def test_a_stray_cell_far_away_is_refused(error_reader):
    content = build_workbook(["text"], ["a"], edit=lambda book: book.active.cell(1_048_576, 16_384, "x"))
    assert "stray cells" in error_reader(content, "cases.xlsx")


def test_workbook_over_the_uncompressed_size_limit_is_rejected(error_reader, monkeypatch):
    monkeypatch.setattr(workbook_limits, "MAX_UNPACKED_BYTES", 100_000)
    assert "unpacks" in error_reader(
        build_workbook(["text"], *([f"{index:30000}"] for index in range(4))), "cases.xlsx"
    )

    shared = io.BytesIO()
    with zipfile.ZipFile(shared, "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 30_000}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", '<row><c r="A1" t="s"><v>0</v></c></row>' * 4)
    assert "unpacks" in error_reader(shared.getvalue(), "cases.xlsx")


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_large_cases_are_streamed_with_bounded_memory(tmp_path, format):
    source, copy = tmp_path / "cases.json", tmp_path / f"copy.{format}"
    sizes = [20_000] * 2_500 + [1_900_000]
    source.write_text(json.dumps([{"text": str(index).ljust(size, "x")} for index, size in enumerate(sizes)]))
    tracemalloc.start()
    try:
        with copy.open("wb") as out:
            write_cases(reading.read_cases(source), SetSchema(["text"], []), format, out)
        assert [len(case.fields["text"]) for case in reading.read_cases(copy)] == sizes
        assert tracemalloc.get_traced_memory()[1] < sum(sizes) / 2
    finally:
        tracemalloc.stop()


def test_importing_loads_no_heavy_library():
    code = (
        "import sys, eval_pipeline.test_sets.reading, eval_pipeline.test_sets.writing\n"
        "assert not {'duckdb', 'python_calamine', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
