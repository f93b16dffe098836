import os
import time


def answer(case):
    n = int(case["text"].split()[1])
    with open("../control/till.log", "a") as log:
        print(n, file=log)
    while os.path.exists(f"../control/hold-{n}"):
        time.sleep(0.01)
    return f"Thank you, the total is {n}" if n % 4 else f"Total {n + 1}"


def judge(case):
    thanks = "Thank you" in case["messages"][-1]["content"].rpartition("<output")[2]
    return {"reasoning": "Courteous" if thanks else "Curt", "score": 0.9 if thanks else 0.2}


def chat(case):
    turns = [message["content"] for message in case["messages"] if message["role"] == "user"]
    return f"Booked {turns[-1]}" if len(turns) > 1 else "Which day?"
