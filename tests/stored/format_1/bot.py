import os
from pathlib import Path

calls = []


def answer(case):
    calls.append(case)
    if len(calls) == int(os.environ.get("DIE_AT_CALL", "0")):
        os.kill(os.getpid(), 9)
    n = int(case["text"].split()[1])
    with Path("asked.txt").open("a") as asked:
        print(n, file=asked)
    return f"Thank you, the total is {n}" if n % 4 else f"Total {n + 1}"


def judge(case):
    thanks = "Thank you" in case["messages"][-1]["content"].rpartition("<output")[2]
    return {"reasoning": "Courteous" if thanks else "Curt", "score": 0.9 if thanks else 0.2}


def chat(case):
    said = [message["content"] for message in case["messages"] if message["role"] == "user"]
    return f"Booked {said[-1]}" if len(said) > 1 else "Which day?"
