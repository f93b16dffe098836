name: bookings
mode: multi_turn
target:
  kind: python
  function: bot:chat
metrics:
  booked:
    type: contains
