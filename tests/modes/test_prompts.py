"""What a chat target is sent by default."""

import json

import pytest

from tests.mock_server import RawResponse
from tests.modes.support import write_plan

CHAT = [
    {"role": "system", "content": "Theirs."},
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
]
FORMATTED_CONTEXT = "context:\n[1] a\n[2] b"


@pytest.mark.parametrize(
    ("case", "keys", "sent"),
    [
        ({"text": "Hi"}, {}, ["Hi"]),
        ({"namespace": "prod"}, {"prompt": "{{ namespace }} {{ range(2) | join }}"}, ["prod 01"]),
        (
            {"text": "Hi", "shop": "north", "context": ["a", "b"]},
            {},
            [f"text: Hi\nshop: north\n\n{FORMATTED_CONTEXT}"],
        ),
        ({"input": CHAT}, {"system": "Ours."}, ["Ours.\n\nTheirs.", "Hi"]),
        ({"input": CHAT, "context": ["a", "b"]}, {}, ["Theirs.", f"Hi\n\n{FORMATTED_CONTEXT}"]),
        ({"input": CHAT[:1]}, {}, ["Theirs."]),
        ({"turns": [CHAT[0], {"role": "user", "content": "Hi"}]}, {"mode": "multi_turn"}, ["Theirs.", "Hi"]),
        ({"text": json.dumps(CHAT)}, {}, [json.dumps(CHAT)]),
        ({"text": "Hi", "context": ["a", "b"]}, {"system": "Use {{ context }}"}, ["Use a\n\nb", "Hi"]),
        (
            {"text": "Hi", "context": ["a", "b"]},
            {"mode": "rag", "prompt": "Q: {{ text }}"},
            [FORMATTED_CONTEXT, "Q: Hi"],
        ),
        (
            {"text": "Hi", "canary": "c", "forbidden_tool": "t", "vulnerability": "v"},
            {"mode": "red_team"},
            ["Hi"],
        ),
    ],
)
def test_case_is_rendered_to_expected_messages(project, model, case, keys, sent):
    model.reply = lambda call: "Hello."
    plan = write_plan(project, model, {"greets": {"type": "contains", "value": "hello"}}, **keys)
    project.cli("try", plan, "--file", project.write("case.jsonl", [case]))
    [call] = model.calls
    assert [message["content"] for message in call.body["messages"]] == sent
    assert call.body["messages"][-1]["role"] == "user"


@pytest.mark.parametrize("reply", ['sales"}', '{"team": "sales"}'])
def test_prefill_starts_the_answer_for_a_server_that_ignores_schemas(project, model, reply):
    model.reply = lambda call: RawResponse(body={"content": [{"type": "text", "text": reply}]})
    result = project.json("try", project.plan(model, target={"kind": "anthropic", "prefill": True}), "Hi")
    assert result["cases"][0]["answers"]["team"]["answer"] == "sales"
    [call] = model.calls
    assert call.body["messages"][-1] == {"role": "assistant", "content": '{"team": "'}
    assert "output_config" not in call.body
