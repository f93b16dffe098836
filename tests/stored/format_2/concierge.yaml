name: concierge
mode: multi_turn
target:
  kind: python
  function: concierge:answer
  price: &id001
    input: 250000
    output: 250000
judge:
  kind: python
  function: concierge:judge
  price: *id001
system: Be brief.
tools:
  find_room:
    description: Finds a free room.
    result: Room 12 is free.
metrics:
  polite:
    type: judge
    rubric: Is it polite?
    per_turn: true
