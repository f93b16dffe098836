name: router
target:
  kind: python
  function: router:answer
questions:
  team:
    title: Routing team
    type: choice
    ask: Which team?
    options:
    - billing
    - technical
    - sales
