name: till
target: {kind: python, function: "bot:answer"}
judge: {kind: python, function: "judge:grade"}
metrics:
  total: {type: number_match, extract: 'Total: *(.+)'}
  polite: {type: judge, rubric: "Is the reply courteous?", threshold: 0.7}
