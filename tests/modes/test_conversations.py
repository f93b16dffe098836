"""multi_turn: scripts, simulated users, and resuming without repeating calls."""

import asyncio
import json

from tests.mock_server import RawResponse
from tests.modes.support import (
    ONE_CENT_PRICE,
    POLITE_METRIC,
    build_chat_target,
    build_tool_reply,
    build_verdict,
    export_run_rows,
    get_check_values,
    pop_call_counts,
    pop_calls,
    write_cases,
    write_plan,
)
from tests.project import wait_until

NO_APOLOGY_METRICS = {"calm": {"type": "not_contains", "value": "sorry", "per_turn": True}}
TURNS = ["one", "two", "three"]


def test_a_half_finished_conversation_repeats_no_paid_call(project, model):
    model.reply = lambda call: build_verdict(1) if call.model == "judge" else f"Re: {call.text}"
    priced_targets = {
        role: build_chat_target(model, name, price=ONE_CENT_PRICE)
        for role, name in (("target", "bot"), ("judge", "judge"))
    }
    plan = write_plan(
        project, model, {"polite": POLITE_METRIC | {"per_turn": True}}, mode="multi_turn", **priced_targets
    )
    run = project.json("run", plan, write_cases(project, [{"turns": TURNS}]), "--max-cost", 0.02, code=3)
    assert pop_call_counts(model) == {"bot": 2} and run["cost_usd"]["total"] == 0.02

    run = project.json("resume", "--max-cost", 0.05, code=3)
    calls = pop_calls(model)
    [third] = calls["bot"]
    assert [message["content"] for message in third.body["messages"]] == [
        "one",
        "Re: one",
        "two",
        "Re: two",
        "three",
    ]
    assert len(calls["judge"]) == 2 and "three" not in calls["judge"][1].text
    assert (run["cost_usd"]["total"], *get_check_values(run, "polite", "not_run")) == (0.05, 1)

    run = project.json("resume", "--max-cost", 1)
    assert pop_call_counts(model) == {"judge": 1} and run["cost_usd"]["total"] == 0.06
    [row] = export_run_rows(project, run)
    assert (row["score"], row["output"], len(row["conversation"])) == (1, "Re: three", 6)
    assert row["cost_usd"] == row["judge_cost_usd"] == 0.03 and len(row["judge_request"].splitlines()) == 3


def test_a_killed_conversation_repeats_only_the_call_in_flight(project, model):
    model.reply = lambda call: asyncio.sleep(600) if call.text == "three" else "Fine."
    plan = write_plan(project, model, NO_APOLOGY_METRICS, mode="multi_turn")
    process = project.spawn("run", plan, write_cases(project, [{"turns": TURNS}]))
    wait_until(lambda: len(model.calls) == 3)
    process.kill()
    process.wait()
    model.reply = lambda call: "Fine."
    assert get_check_values(project.json("resume"), "calm", "right") == (1,)
    assert [call.text for call in model.calls] == [*TURNS, "three"]


def test_resume_retries_only_failed_or_truncated_turn(project, model):
    def reply_with_failures(call):
        return {"fail": RawResponse(503), "loop": build_tool_reply(("wait", {}), text="Hold on.")}.get(
            call.text, "Fine."
        )

    model.reply = reply_with_failures
    metrics = {"each": {"type": "exact_match", "per_turn": True}}
    plan = write_plan(project, model, metrics, mode="multi_turn", tools={"wait": {}}, max_steps=2)
    cases = [{"turns": ["one", last], "expected": ["Fine.", "Done."]} for last in ("fail", "loop")]
    run = project.json("run", plan, write_cases(project, cases), "--retries", 0, code=3)
    assert get_check_values(run, "each", "failed") == (2,)

    pop_calls(model)
    model.reply = lambda call: (
        "Done."
        if call.body["messages"][-1]["role"] == "tool"
        else build_tool_reply(("wait", {}), text="Hold on.")
    )
    run = project.json("resume")
    assert sorted(call.text for call in model.calls) == ["fail", "fail", "loop", "loop"]
    assert [(row["score"], len(row["tool_calls"])) for row in export_run_rows(project, run)] == [
        (1, 1),
        (1, 1),
    ]


def test_simulated_user_stops_when_done_or_at_max_turns(project, model):
    def reply(call):
        if call.model == "bot":
            return "Sorry." if len(call.body["messages"]) == 2 else "Fine."
        instructions = json.loads(call.text)
        if instructions["goal"] == "GOAL: break":
            return '{"message": "Cut", "done": fal'
        return {
            "message": "And?",
            "done": instructions["goal"] == "GOAL: ask once" and bool(instructions["conversation"]),
        }

    model.reply = reply
    cases = [{"goal": "GOAL: ask once"}, {"goal": "GOAL: go on", "persona": "PERSONA", "turns": ["Hi"]}]
    cases += [{"turns": "[Urgent] A script alone"}, {"goal": "GOAL: break"}]
    user = build_chat_target(model, "user", price=ONE_CENT_PRICE)
    plan = write_plan(
        project,
        model,
        NO_APOLOGY_METRICS,
        mode="multi_turn",
        simulated_user=user,
        max_turns=3,
        system="SYSTEM",
    )
    run = project.json("run", plan, write_cases(project, cases), code=3)
    rows, calls = export_run_rows(project, run), pop_calls(model)
    user_messages = [
        [message["content"] for message in row["conversation"] if message["role"] == "user"] for row in rows
    ]
    assert user_messages == [["And?"], ["Hi", "And?", "And?"], ["[Urgent] A script alone"], []]
    assert (rows[1]["score"], rows[1]["output"]) == (0, "Fine.") and "simulated user" in rows[3]["error"]
    assert "GOAL" not in str([call.body for call in calls["bot"]])
    assert "SYSTEM" not in str([call.body for call in calls["user"]])
    assert (len(calls["user"]), run["cost_usd"]["judge"]) == (5, 0.05)


def test_an_endpoint_gets_no_later_turn_and_each_turn_keeps_its_context(project, model):
    def reply(call):
        if call.model == "judge":
            return build_verdict(1)
        return RawResponse(body={"output": "Fine.", "context": [f"chunk for {call.text}"]})

    model.reply = reply
    metrics = {"faithful": {"type": "faithfulness", "per_turn": True}}
    target = {"kind": "http", "url": model.url}
    plan = write_plan(project, model, metrics, mode="multi_turn", target=target)
    cases = write_cases(project, [{"turns": TURNS[:2], "shop": "north"}])
    project.cli("run", plan, cases)
    calls = pop_calls(model)
    assert calls[None][0].body == {"shop": "north", "messages": [{"role": "user", "content": "one"}]}
    assert "chunk" not in str(calls[None][1].body)
    assert [("chunk for one" in call.text, "chunk for two" in call.text) for call in calls["judge"]] == [
        (True, False),
        (False, True),
    ]

    plan_without_messages = write_plan(
        project, model, metrics, mode="multi_turn", target=target | {"body": {"q": "{{ shop }}"}}
    )
    assert "would not reach the target" in project.cli("run", plan_without_messages, cases, code=2).err


def test_a_recording_gives_one_reply_a_turn(project, model):
    outputs = [["Sorry.", "Fine."], ["Fine.", "Fine."], "Fine."]
    project.write(
        "answers.jsonl",
        [{"reference": f"C-{index}", "output": output} for index, output in enumerate(outputs)],
    )
    target = {"kind": "recorded", "file": "answers.jsonl"}
    plan = write_plan(project, model, NO_APOLOGY_METRICS, mode="multi_turn", target=target)
    rows = export_run_rows(
        project, project.json("run", plan, write_cases(project, [{"turns": TURNS[:2]}] * 3), code=3)
    )
    assert [row["score"] for row in rows] == [0, 1, None] and "too few replies" in rows[2]["error"]
