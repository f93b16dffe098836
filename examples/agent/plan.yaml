name: refunds
mode: agent
target: {kind: python, function: "bot:answer"}
max_steps: 4
tools:
  find_order:
    description: Looks up an order.
    parameters: {type: object, properties: {id: {type: integer}}, required: [id]}
    function: "shop:find_order"
  refund:
    description: Refunds an order that was delivered.
    parameters: {type: object, properties: {id: {type: integer}}, required: [id]}
    result: Refunded.
metrics:
  chosen: {type: tools_chosen}
  arguments: {type: tool_arguments}
  order: {type: tool_order}
