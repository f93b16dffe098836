import itertools

import pytest

from eval_pipeline.test_sets.cases import Case
from eval_pipeline.test_sets.reading import derive_reference


def test_reserved_columns_map_to_case_attributes(case_reader):
    header = "id,Text,expected,expected.A,expected_b,Expected c,context,group,cluster,tags,unconfirmed\n"
    assert case_reader(header + ' 7 , hi , x ,1,2,3,"[""p"", ""q""]", g , k ,"s, t","A, b"\n') == [
        Case(
            reference="7",
            fields={"text": " hi "},
            labels={"*": "x", "a": "1", "b": "2", "c": "3"},
            context=["p", "q"],
            group="g",
            cluster="k",
            tags=["s", "t"],
            unconfirmed=["a", "b"],
        )
    ]


@pytest.mark.parametrize("text", ["size | colour", "a;b", "[1]", "[see below]"])
def test_context_that_is_no_list_of_text_stays_text(case_reader, text):
    assert case_reader(f"text,context\na,{text}\n")[0].context == text


def test_flags_name_the_reference_and_labels(case_reader):
    [case] = case_reader("Key,id,Category\nk,1,card\n", reference="key", expected={"Intent": "CATEGORY"})
    assert case == Case(reference="k", fields={"id": "1"}, labels={"intent": "card"})


def test_references_and_labels_alone_are_valid(case_reader):
    assert case_reader("reference,expected.team\nT-1,sales\n") == [
        Case(reference="T-1", fields={}, labels={"team": "sales"})
    ]


def test_a_column_named_reference_can_be_the_label(case_reader):
    [case] = case_reader("id,source,reference\n1,Hallo,Hello\n", expected={"*": "reference"})
    assert case == Case(reference="1", fields={"source": "Hallo"}, labels={"*": "Hello"})


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("id,text\n1,a\n2,b\n 1,c\n", {}, "'1' is in both row 2 and row 4"),
        ("id,text\n1,a\n ,b\n", {}, "row 3: the reference (column 'id') is empty"),
        ("text,category\na,b\n", {"expected": {"intent": "categry"}}, "Did you mean 'category'?"),
        ("text,key\na,b\n", {"reference": "kee"}, "--reference kee"),
        ("text,expected.a,expected_a\nx,y,z\n", {}, "both 'expected.a' and 'expected_a'"),
        ("key,reference\na,b\n", {"reference": "key"}, "--expected reference"),
        ("expected,group\na,b\n", {}, "no column holds an input"),
    ],
)
def test_ambiguous_or_invalid_columns_are_rejected(error_reader, content, options, cause):
    assert cause in error_reader(content, **options)


def test_a_missing_or_unknown_file_is_refused(error_reader):
    assert "no such file" in error_reader(None)
    assert ".xlsx" in error_reader("text\na\n", "cases.xls")
    assert "Drop --columns" in error_reader('{"text": "a"}', "cases.jsonl", columns=["text"])


def test_derived_references_never_change():
    assert derive_reference({"text": "Where is my card?"}, None) == "cf5624d7e835b119"


def test_derived_references_depend_only_on_inputs(case_reader):
    expected = derive_reference({"text": "é\nb", "lang": "en"}, "c")
    for content in (
        'text,lang,context,expected\n"é\nb",en,c,x\n',
        'context,expected,note,lang,text,tags\r\nc,y,,en,"e\u0301\r\nb",t\r\n',
    ):
        assert case_reader(content)[0].reference == expected
    assert derive_reference({"text": "é\nb", "lang": "en"}, "d") != expected
    assert derive_reference({"text": "en", "lang": "é\nb"}, "c") != expected


def test_equal_texts_stay_separate_whatever_the_order(case_reader):
    results = []
    for rows in itertools.permutations(["same,a\n", "same,b\n", "same,b\n", "other,a\n"]):
        cases = case_reader("text,expected\n" + "".join(rows))
        assert [f"{case.fields['text']},{case.labels['*']}\n" for case in cases] == list(rows)
        results.append({case.reference: case.labels for case in cases})
    first = derive_reference({"text": "same"}, None)
    assert set(results[0]) > {first, f"{first}-2", f"{first}-3"}
    assert all(result == results[0] for result in results)


def test_label_edit_preserves_references_of_duplicate_inputs(case_reader):
    files = (f"text,cluster,expected\nyes,1,{a}\nyes,2,{b}\n" for a, b in itertools.product("abc", repeat=2))
    assert len({tuple(case.reference for case in case_reader(content)) for content in files}) == 1


@pytest.mark.parametrize("items", [["x", "y, z"], ["it's", 'a "b"', "both ' \"\n\\\xa0é"]])
@pytest.mark.parametrize("between", [", ", "\n "])
def test_pandas_list_literals_are_parsed(case_reader, items, between):
    cell = f"[{between.join(map(repr, items))}]".replace('"', '""')
    [case] = case_reader(f'text,context,tags\na,"{cell}","{cell}"\n')
    assert case.context == case.tags == items


def test_alternative_label_column_spellings_are_recognised(case_reader):
    [case] = case_reader("text,expected-team,Expected: urgent\na,sales,no\n")
    assert (case.fields, case.labels) == ({"text": "a"}, {"team": "sales", "urgent": "no"})


def test_a_markdown_table_is_refused(error_reader):
    assert "Markdown table" in error_reader("| text | expected |\r\n|---|---|\r\n| a | b |\r\n")
