import os

USAGE = {"input": 3, "output": 1}


def log_call(role, guest, step):
    with open("../control/concierge.log", "a") as log:
        print(f"{guest}/{role}/{step}", file=log)


def answer(case):
    guest, messages = case["guest"], case["messages"]
    turn = sum(message["role"] == "user" for message in messages)
    has_tool_result = messages[-1]["role"] == "tool"
    if has_tool_result and os.path.exists(f"../control/fail-{guest}"):
        raise ConnectionError("injected failure")
    log_call("target", guest, f"{turn}-tool" if has_tool_result else turn)
    reply = {"usage": USAGE, "model": "concierge-1", "extra": {"message_count": len(messages)}}
    if turn == 2 and not has_tool_result:
        tool_calls = [{"name": "find_room", "arguments": {"guest": guest}}]
        return reply | {"output": "", "tool_calls": tool_calls, "context": [f"Profile of {guest}"]}
    return reply | {"output": f"{guest} {turn} re: {messages[-1]['content']}"}


def judge(case):
    guest, turn = case["messages"][-1]["content"].rpartition("<output")[2].splitlines()[1].split()[:2]
    log_call("judge", guest, turn)
    verdict = {"reasoning": f"Turn {turn} of {guest} is polite.", "score": 0.6 + int(turn) / 10}
    return {"output": verdict, "usage": USAGE}
