name: support
target:
  kind: recorded
  file: answers-2.jsonl
questions:
  team:
    title: Routing team
    type: choice
    ask: Which team?
    options:
    - billing
    - technical
    - sales
  urgent:
    type: yes_no
    ask: Is it urgent?
    lens:
      yes_at: 0.6
      no_at: 0.4
