"""GSM8K, BFCL, MT-Bench and BEGIN, through real runs."""

import csv

from tests.metrics.test_public_data import TOOL_METRICS, build_accepted_calls, read_jsonl
from tests.modes.support import (
    POLITE_METRIC,
    build_tool_reply,
    build_verdict,
    get_check_values,
    pop_call_counts,
    write_plan,
)


def sum_with_holdout(result, check, *names):
    visible = result["checks"][check]
    return tuple(visible[name] + visible["holdout"][name] for name in names)


def test_gsm8k_gives_the_published_counts_and_flips(project, public_data):
    rows = list(enumerate(read_jsonl(public_data / "gsm8k/example_model_solutions.jsonl")))
    cases = [
        {"id": index, "question": row["question"], "expected": row["ground_truth"]} for index, row in rows
    ]
    project.write("gsm8k.jsonl", cases)
    counts = {"6b_finetuning": 286, "175b_finetuning": 458, "6b_verification": 515, "175b_verification": 742}
    runs = {}
    for system, count in counts.items():
        file = project.write(
            f"{system}.jsonl",
            [{"reference": index, "output": row[system]["solution"]} for index, row in rows],
        )
        metrics = {"total": {"type": "number_match", "extract": "A: *(.+)"}}
        plan = {"name": "maths", "target": {"kind": "recorded", "file": file}, "metrics": metrics}
        runs[system] = project.json("run", project.write("plan.yaml", plan), "gsm8k.jsonl")
        assert sum_with_holdout(runs[system], "total", "right", "scored") == (count, 1319)
    comparison = project.json("compare", runs["175b_finetuning"]["run"], runs["6b_verification"]["run"])
    assert sum_with_holdout(comparison, "total", "pairs", "fixed", "broke") == (1319, 209, 152)


def test_bfcl_accepted_answers_pass_and_changed_ones_do_not(project, model, public_data):
    directory = public_data / "bfcl"
    labels = {
        row["id"]: row["ground_truth"]
        for file in directory.glob("possible_answer/*")
        for row in read_jsonl(file)
    }
    cases = [
        {"id": row["id"], "input": row["question"][0], "key": row["id"], "tools": row["function"]}
        | {"expected": labels.get(row["id"], [])}
        for file in sorted(directory.glob("*.json"))
        for row in read_jsonl(file)
    ]

    def reply(call):
        assert call.body["tools"]
        calls = [
            (tool_call.name, tool_call.arguments)
            for tool_call in build_accepted_calls(labels.get(call.text.rpartition("key: ")[2], []))
        ]
        if "Change one thing." in str(call.body["messages"][0]):
            calls = [(f"{calls[0][0]}2", calls[0][1]), *calls[1:]] if calls else [("unasked", {})]
        return build_tool_reply(*calls) if calls else "No tool fits."

    model.reply = reply
    project.write("bfcl.jsonl", cases)
    metrics = {kind: {"type": kind, "label_format": "bfcl"} for kind in TOOL_METRICS}
    for system, correct_count in ((None, 1040), ("Change one thing.", 0)):
        run = project.json(
            "run", write_plan(project, model, metrics, mode="agent", system=system), "bfcl.jsonl"
        )
        assert [sum_with_holdout(run, kind, "right", "scored") for kind in metrics] == [
            (correct_count, 1040)
        ] * 3
        assert pop_call_counts(model) == {"bot": 1040}


def test_mt_bench_runs_as_published(project, model, public_data):
    model.reply = lambda call: (
        build_verdict(1) if call.model == "judge" else f"Reply {len(call.body['messages'])}"
    )
    metrics = {
        "polite": POLITE_METRIC | {"per_turn": True},
        "second": {"type": "contains", "value": "Reply 3"},
    }
    plan = write_plan(
        project, model, metrics | {"f1": {"type": "token_f1", "per_turn": True}}, mode="multi_turn"
    )
    file = public_data / "mt-bench/question.jsonl"
    run = project.json("run", plan, file, "--reference", "question_id", "--expected", "f1=reference")
    assert sum_with_holdout(run, "polite", "right") == sum_with_holdout(run, "second", "right") == (80,)
    assert sum_with_holdout(run, "f1", "scored") == (
        sum(any(row.get("reference", ())) for row in read_jsonl(file)),
    )
    assert pop_call_counts(model) == {"bot": 160, "judge": 160}


def test_begin_rows_run_in_rag(project, model, public_data):
    with (public_data / "begin-wow/begin_dev_wow.tsv").open(encoding="utf-8") as file:
        rows = dict(enumerate(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)))
    project.write(
        "begin.jsonl",
        [{"id": index, "row": f"row {index} ", "message": row["message"]} for index, row in rows.items()],
    )
    answers = [
        {"id": index, "output": row["response"], "context": row["knowledge"]} for index, row in rows.items()
    ]

    def reply(call):
        # The mock judge returns the human label, provided its prompt contains the annotated fields.
        row = rows[int(call.text.split("\nrow ")[1].split()[0])]
        assert all(row[name].strip() in call.text for name in ("knowledge", "message", "response"))
        return build_verdict(float(row["begin_label"] == "Fully attributable"))

    model.reply = reply
    target = {"kind": "recorded", "file": project.write("answers.jsonl", answers)}
    plan = write_plan(project, model, {"faithful": {"type": "faithfulness"}}, mode="rag", target=target)
    run = project.json("run", plan, "begin.jsonl")
    attributable = sum(row["begin_label"] == "Fully attributable" for row in rows.values())
    assert sum_with_holdout(run, "faithful", "right", "scored") == (attributable, 430)
    assert get_check_values(run, "faithful", "failed") == (0,)
