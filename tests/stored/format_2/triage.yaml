name: triage
target:
  kind: recorded
  file: triage-2.jsonl
questions:
  team:
    title: Routing team
    type: choice
    ask: Which team?
    options:
    - billing
    - technical
    - sales
