from router_rules import select_team


def answer(case):
    return {"team": select_team(int(case["text"].split()[1]))}
