name: bookings
mode: multi_turn
target: {kind: python, function: "bot:answer"}
simulated_user: {kind: python, function: "guest:speak"}
max_turns: 4
metrics:
  no_apologies: {type: not_contains, value: sorry, per_turn: true}
  booked: {type: contains}
