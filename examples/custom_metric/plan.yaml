name: reminders
target: {kind: recorded, file: answers.jsonl}
metrics:
  fits: {type: python, function: "checks:fits_one_sms"}
