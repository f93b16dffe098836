"""What a run stores, and when another run may reuse it."""

import pytest

import eval_pipeline
from tests.project import build_tickets
from tests.runs.support import correct_reply, count_ticket_calls, read_stored_rows, write_judged_plan


def test_run_reports_call_count_and_stores_call_metadata(project, model):
    model.reply = correct_reply
    price = {"price": {"input": 1, "output": 2}}
    plan = write_judged_plan(project, model, judge=price, target=price)
    result = project.cli(
        "run", plan, project.write("tickets.csv", build_tickets(4)), "--repeats", 3, "--json"
    )
    assert "12 calls to good and up to 12 to the judge" in result.err
    assert count_ticket_calls(model) == count_ticket_calls(model, "judge") == dict.fromkeys(range(4), 3)
    answers, scores = (read_stored_rows(project, result.json["run"], log) for log in ("answers", "scores-*"))
    assert sorted(row["repeat"] for row in answers) == sorted([1, 2, 3] * 4)
    for row, name in ((answers[0], "good"), (scores[0], "judge")):
        metadata = [
            row[key] for key in ("model", "status", "attempts", "tokens_in", "tokens_out", "cost_usd")
        ]
        assert metadata == [name, 200, 1, 10, 5, pytest.approx(20e-6)]
        assert "ticket" in row["request"] and "choices" in row["raw"] and row["started"] and row["latency_ms"]
    assert (scores[0]["score"], scores[0]["reasoning"]) == (1, "Fine.")


def test_reuse_requires_flag_and_identical_request(project, model):
    model.reply, cases = correct_reply, project.write("tickets.csv", build_tickets(4))

    def count_calls(*options, **plan):
        model.calls.clear()
        result = project.cli("run", write_judged_plan(project, model, **plan), cases, "--json", *options)
        assert (result.json["status"], result.json["checks"]["polite"]["rate"]) == ("completed", 1)
        assert not result.json["reused"] or f"Reusing {result.json['reused']} earlier answers" in result.err
        return (
            result.json["reused"],
            count_ticket_calls(model).total(),
            len(model.calls) - count_ticket_calls(model).total(),
        )

    assert count_calls() == count_calls() == (0, 4, 4)
    assert count_calls("--reuse") == (4, 0, 0)
    assert count_calls("--reuse", "--repeats", 2) == (4, 4, 4)
    project.write(cases, [*build_tickets(4), build_tickets(1)[0] | {"reference": "twin"}])
    assert count_calls("--reuse")[:2] == (5, 0)
    project.write(cases, build_tickets(4))
    assert count_calls("--reuse", prompt="Route: {{ text }}")[:2] == (0, 4)
    assert count_calls("--reuse", target={"temperature": 0.5})[:2] == (0, 4)
    assert count_calls("--reuse", target={"release": "2"})[:2] == (0, 4)
    assert count_calls("--reuse", rubric="Is it kind?") == (4, 0, 4)
    assert count_calls("--reuse", judge={"model": "other"}) == (4, 0, 4)


@pytest.mark.parametrize(
    ("plan", "columns", "words"),
    [
        ({"prompt": "{{ body }}"}, {}, "'body'"),
        ({"target": {"api_key_env": "UNSET_KEY"}}, {}, "UNSET_KEY"),
        ({}, {"expected.team": ""}, "no usable label"),
        ({}, {"team": None}, "would reach the target"),
    ],
)
def test_invalid_plan_is_rejected_before_first_call(project, model, plan, columns, words):
    rows = [
        row | {key: row["expected.team"] if cell is None else cell for key, cell in columns.items()}
        for row in build_tickets(30)
    ]
    assert (
        words
        in project.cli("run", project.plan(model, **plan), project.write("tickets.csv", rows), code=2).err
    )
    assert (project.json("runs"), model.calls) == ([], [])


@pytest.mark.parametrize(
    "options",
    [("--concurrency", 0), ("--repeats", 0), ("--max-cost", "nan"), ("--timeout", -1), ("--max-cost", 1)],
)
def test_invalid_options_store_nothing_and_make_no_calls(project, model, options):
    project.cli("run", project.plan(model), project.write("tickets.csv", build_tickets(4)), *options, code=2)
    assert (project.json("runs"), project.json("set", "list"), model.calls) == ([], [], [])


@pytest.mark.parametrize(
    "option", [{"concurrency": 0}, {"concurrency": 1.5}, {"max_cost": float("nan")}, {"timeout": "1"}]
)
def test_call_options_rejects_invalid_values(option):
    with pytest.raises(eval_pipeline.InputError, match=next(iter(option))):
        eval_pipeline.CallOptions(**option)
