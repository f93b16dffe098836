"""Plans and replies for a mock server that plays the target, the judge and the simulated user."""

import json

from tests.mock_server import build_completion

POLITE_METRIC = {"type": "judge", "rubric": "Is the reply courteous?"}
# With the mock's 10 tokens in, a cent a call.
ONE_CENT_PRICE = {"input": 1000, "output": 0}


def build_chat_target(server, model, **keys):
    return {"kind": "openai", "base_url": server.url, "model": model} | keys


def write_plan(project, server, metrics, file="plan.yaml", **keys):
    plan = {
        "name": "bot",
        "target": build_chat_target(server, "bot"),
        "judge": build_chat_target(server, "judge"),
        "metrics": metrics,
    }
    return project.write(file, plan | keys)


def write_cases(project, rows):
    return project.write("cases.jsonl", [{"reference": f"C-{index}"} | row for index, row in enumerate(rows)])


def write_numbered_cases(project, count, **columns):
    return write_cases(project, [{"text": f"ticket {index} text"} | columns for index in range(count)])


def build_verdict(score):
    return {"reasoning": "Because.", "score": score}


def build_tool_reply(*calls, text=None):
    """Return a completion with `calls`, each a pair of tool name and arguments."""
    tool_calls = [
        {"id": f"id{index}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for index, (name, arguments) in enumerate(calls)
    ]
    return build_completion(text, finish="tool_calls", tool_calls=tool_calls)


def pop_calls(server):
    """Return the recorded calls grouped by model, and clear them."""
    calls = {}
    for call in server.calls:
        calls.setdefault(call.model, []).append(call)
    server.calls.clear()
    return calls


def pop_call_counts(server):
    return {model: len(calls) for model, calls in pop_calls(server).items()}


def export_run_rows(project, run, check=None):
    rows = project.json("export", run["run"], "--full")
    return [row for row in rows if check in (None, row["check"])]


def get_check_values(run, check, *names):
    return tuple(run["checks"][check][name] for name in names)
