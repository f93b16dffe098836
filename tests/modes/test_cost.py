"""What a run reports as spent, and the spend cap."""

import pytest

from tests.mock_server import RawResponse
from tests.modes.support import (
    ONE_CENT_PRICE,
    POLITE_METRIC,
    build_chat_target,
    build_verdict,
    export_run_rows,
    get_check_values,
    pop_call_counts,
    write_numbered_cases,
    write_plan,
)


def test_the_cap_covers_the_judge_and_the_run_can_resume(project, model):
    model.reply = lambda call: build_verdict(1) if call.model == "judge" else "Hello."
    priced_targets = {
        role: build_chat_target(model, name, price=ONE_CENT_PRICE)
        for role, name in (("target", "bot"), ("judge", "judge"))
    }
    plan, cases = (
        write_plan(project, model, {"polite": POLITE_METRIC}, **priced_targets),
        write_numbered_cases(project, 100),
    )
    run = project.json("run", plan, cases, "--max-cost", 0.25, "--concurrency", 2, code=3)
    assert run["status"] == "cancelled" and 25 <= len(model.calls) <= 25 + 4
    assert run["cost_usd"]["total"] == pytest.approx(len(model.calls) / 100) and run["cost_usd"]["judge"] > 0

    run = project.json("resume", "--max-cost", 3)
    assert run["status"] == "completed" and pop_call_counts(model) == {"bot": 100, "judge": 100}
    assert [run["cost_usd"][part] for part in ("target", "judge", "total")] == [1, 1, 2]


def test_an_unknown_price_is_never_zero(project, model):
    model.reply = lambda call: build_verdict(1) if call.model == "judge" else "Hello."
    plan = write_plan(
        project,
        model,
        {"polite": POLITE_METRIC},
        target=build_chat_target(model, "bot", price=ONE_CENT_PRICE),
    )
    cases = write_numbered_cases(project, 2)
    assert "judge" in project.cli("run", plan, cases, "--max-cost", 1, code=2).err and not model.calls
    run = project.json("run", plan, cases)
    assert [run["cost_usd"][part] for part in ("target", "judge", "total")] == [0.02, None, None]
    assert "judge unknown" in project.cli("show", run["run"]).out


def test_a_function_that_is_declared_free_can_run_under_a_cap(project, model):
    model.reply = lambda call: build_verdict(1)
    project.write("app.py", "def answer(case):\n    return 'Hello.'\n")
    target = {"kind": "python", "function": "app:answer", "price": {"input": 0, "output": 0}}
    plan = write_plan(
        project,
        model,
        {"polite": POLITE_METRIC},
        target=target,
        judge=build_chat_target(model, "judge", price=ONE_CENT_PRICE),
    )
    run = project.json("run", plan, write_numbered_cases(project, 2), "--max-cost", 1)
    assert [run["cost_usd"][part] for part in ("target", "judge", "total")] == [0, 0.02, 0.02]


def test_cached_tokens_count_toward_cost_limits(project, model):
    def reply(call):
        usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 10}
        usage["cache_creation_input_tokens"] = 400 * (call.model == "dear")
        return RawResponse(body={"content": [{"type": "text", "text": "Hello."}], "usage": usage})

    model.reply = reply
    price = {"input": 10, "cached_input": 1, "output": 100}
    metrics = {"greets": {"type": "contains", "value": "hello"}, "cheap": {"type": "cost", "max_usd": 0.005}}
    cheap, expensive = (
        write_plan(
            project,
            model,
            metrics,
            f"{name}.yaml",
            target=build_chat_target(model, name, kind="anthropic", price=price),
        )
        for name in ("cheap", "dear")
    )
    project.write("evalpipe.yaml", {"plans": {"bot": {"gate": {"max_cost_per_case": 0.005}}}})
    gate_result = project.json(
        "gate", expensive, "--against", cheap, "--set", write_numbered_cases(project, 20), code=4
    )
    assert get_check_values(gate_result, "cheap", "broke") == (20,)
    assert "the cost of a case" in project.cli("compare", gate_result["a"], gate_result["b"]).out
    row = export_run_rows(project, {"run": gate_result["b"]})[0]
    assert (row["tokens_in"], row["tokens_cached"], row["tokens_out"]) == (1500, 1000, 10)
    assert row["cost_usd"] == pytest.approx((100 * 10 + 1000 * 1 + 400 * 12.5 + 10 * 100) / 1e6)
