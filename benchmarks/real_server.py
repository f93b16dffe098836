"""Runs both chat kinds, as target and as judge, against a real server: real_server.py http://127.0.0.1:8080/v1

It proves the protocol, not a model's quality, so a tiny model under llama.cpp will do.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TEAMS = {"I was charged twice": "billing", "The app crashes": "technical", "A quote for 50 seats": "sales"}
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}


def run(directory, title, plan, cases):
    (directory / "plan.yaml").write_text(json.dumps({"name": "probe"} | plan))
    (directory / "cases.json").write_text(json.dumps(cases))
    command = [sys.executable, "-m", "eval_pipeline", "run", "plan.yaml", "cases.json", "--concurrency", "1"]
    process = subprocess.run([*command, "--json"], cwd=directory, capture_output=True, text=True)
    if not process.stdout:
        sys.exit(process.stderr)
    summary = json.loads(process.stdout)
    for check, result in summary["checks"].items():
        counts = ", ".join(
            f"{result[name]} {name}" for name in ("scored", "right", "no_valid_answer", "failed")
        )
        print(f"{title}, {check}: {counts}")
    for error in summary["errors"]:
        print(f"    {error['cases']} x {error['error']}")


def main(url):
    def build_target(kind, max_tokens):
        target = {"kind": kind, "base_url": url, "model": "local", "temperature": 0, "max_tokens": max_tokens}
        # llama.cpp ignores the schema on this route.
        return target | ({"prefill": True} if kind == "anthropic" else {})

    question = {"type": "choice", "ask": "Which team should handle this?", "options": list(TEAMS.values())}
    tickets = [{"text": text, "expected": team} for text, team in TEAMS.items()]
    turns = [
        {"turns": ["What is the capital of Spain?", f"What is the capital of {country}?"], "expected": city}
        for country, city in CAPITALS.items()
    ]
    metrics = {"city": {"type": "contains"}, "judged": {"type": "correctness"}}
    with tempfile.TemporaryDirectory() as directory:
        for kind in ("openai", "anthropic"):
            run(
                Path(directory),
                kind,
                {"target": build_target(kind, 60), "questions": {"team": question}},
                tickets,
            )
            multi_turn_plan = {
                "mode": "multi_turn",
                "target": build_target(kind, 80),
                "judge": build_target(kind, 150),
                "metrics": metrics,
            }
            run(Path(directory), kind, multi_turn_plan, turns)


if __name__ == "__main__":
    main(sys.argv[1])
