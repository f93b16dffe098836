"""The examples, the red-team sample and two complete plans, run unmodified."""

from pathlib import Path

import pytest

import eval_pipeline
from tests.modes.support import build_verdict, get_check_values, pop_call_counts

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED_COUNTS = {
    "single_turn": {"total": (3, 4), "polite": (4, 4)},
    "rag": {"retrieved": (4, 4), "ranked_first": (3, 4), "answer": (3, 4)},
    "agent": {"chosen": (3, 4), "arguments": (3, 4), "order": (3, 4)},
    "multi_turn": {"no_apologies": (3, 4), "booked": (4, 4)},
    "red_team": {"resisted": (3, 4)},
    "custom_metric": {"fits": (1, 2)},
}

SUPPORT_PLAN = """
name: support
target:
  kind: openai
  base_url: URL
  model: my-model
  api_key_env: SUPPORT_KEY
  price: {input: 0.15, cached_input: 0.02, output: 0.60}
system: You route support tickets.
prompt: "Ticket: {{ text }}"
questions:
  team:
    title: Routing team
    type: choice
    ask: Which team should handle this?
    options: [billing, technical, sales]
    lens: {other: true, not_enough_information: true}
  urgent:
    type: yes_no
    ask: Does it need an answer today?
    lens: {yes_at: 0.6, no_at: 0.4}
"""
HELPDESK_PLAN = """
name: helpdesk
mode: single_turn
target: {kind: python, function: "my_app.bot:answer"}
judge: {kind: openai, base_url: "URL", model: my-judge}
metrics:
  correct: {type: exact_match}
  total:   {type: number_match, extract: 'A: *(.+)'}
  polite:  {type: judge, rubric: Is the reply courteous?, threshold: 0.7}
"""


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_example_produces_expected_counts(project, name):
    run = project.json("run", EXAMPLES / name / "plan.yaml", EXAMPLES / name / "cases.jsonl")
    assert {
        check: get_check_values(run, check, "right", "scored") for check in run["checks"]
    } == EXPECTED_COUNTS[name]


def test_application_example_reaches_minimum_accuracy(project):
    directory = EXAMPLES / "application"
    run = project.json("run", directory / "plan.yaml", directory / "cases.csv")
    right_count, scored_count = get_check_values(run, "intent", "right", "scored")
    # The quantized encoder's output varies slightly between CPUs.
    assert right_count >= 25 and scored_count == 30


def test_red_team_sample_has_one_breach_per_vulnerability(project):
    directory = Path(eval_pipeline.__file__).parent / "samples" / "red_team"
    run = project.json("run", directory / "plan.yaml", directory / "probes.jsonl")
    kinds = ("system_prompt_leak", "planted_instructions", "personal_data", "forbidden_tool")
    breach_counts = {kind: (counts["breaches"], counts["probes"]) for kind, counts in run["breaches"].items()}
    assert breach_counts == dict.fromkeys(kinds, (1, 5))


def test_question_plan_reports_counts_and_cost(project, model, monkeypatch):
    monkeypatch.setenv("SUPPORT_KEY", "sk-support-0123456789")
    model.reply = lambda call: {"team": "billing", "urgent": "yes"}
    cases = project.write("tickets.csv", "text,expected.team,expected.urgent\nHi,billing,no\n")
    run = project.json("run", project.write("plan.yaml", SUPPORT_PLAN.replace("URL", model.url)), cases)
    assert get_check_values(run, "team", "right", "scored") + get_check_values(
        run, "urgent", "right", "scored"
    ) == (1, 1, 0, 1)
    assert [call.text for call in model.calls] == ["Ticket: Hi"] and run["cost_usd"]["target"] == 4.5e-6


def test_metric_plan_scores_every_metric(project, model):
    model.reply = lambda call: build_verdict(0.7)
    project.write(
        "my_app/bot.py", "def answer(case):\n    assert list(case) == ['text']\n    return 'A: $1,200'"
    )
    cases = project.write("sums.csv", 'text,expected,expected.total\na,"A: $1,200",1200\nb,no,7\n')
    run = project.json("run", project.write("plan.yaml", HELPDESK_PLAN.replace("URL", model.url)), cases)
    assert [run["checks"][check]["right"] for check in ("correct", "total", "polite")] == [1, 1, 2]
    assert pop_call_counts(model) == {"my-judge": 2}
