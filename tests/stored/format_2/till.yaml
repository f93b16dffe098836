name: till
target:
  kind: python
  function: bot:answer
judge:
  kind: python
  function: bot:judge
metrics:
  total:
    type: number_match
  polite:
    type: judge
    rubric: Is it polite?
