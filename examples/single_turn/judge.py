"""Stands in for a judge model. The last message holds the rubric, the case and the output."""


def grade(case):
    output = case["messages"][-1]["content"].rpartition("<output")[2]
    thanks = "thank you" in output.lower()
    return {"reasoning": "It gives thanks." if thanks else "It gives no thanks.", "score": float(thanks)}
