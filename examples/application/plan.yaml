name: router
target: {kind: python, function: "src.router.app:route_ticket"}
questions:
  intent:
    type: choice
    ask: What does the customer want?
    options: [cancel_subscription, change_address, refund, reset_password, track_order]
