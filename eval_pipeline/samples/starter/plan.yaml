# A plan says what to call and what to check. Run this one with:
#
#   evalpipe run plan.yaml cases.csv
#
# Each question is checked against its column in cases.csv: `topic` against `expected.topic`.
# The 24 cases there are model-written and model-labelled. Replace them with your own.
name: starter

# A small sentence encoder that runs locally, with no key. It picks the answer whose name,
# description and examples read most like the text.
target: {kind: embedded}

# To use a chat model, delete the `target` line above and uncomment this block.
# Any OpenAI-compatible server works.
# target:
#   kind: openai
#   base_url: http://127.0.0.1:8000/v1
#   model: my-model
#   api_key_env: MY_API_KEY   # the variable that holds the key; leave out if there is no key

questions:
  topic:
    title: Topic
    type: choice
    ask: What is this message to an online shop about?
    options:
      delivery: Shipping, tracking, and late or missing parcels
      payment: Charges, cards, vouchers and receipts
      product: An item's size, materials, features or quality

  complaint:
    title: Complaint
    type: yes_no
    ask: Is the customer complaining?
    examples:   # the embedded model needs some for each side
      yes:
        - My order went wrong and I am unhappy about it.
        - What you sent me is faulty.
        - You made a mistake and it has cost me money.
      no:
        - Could you tell me what options you offer?
        - I have a question before I order.
        - Thank you, I am happy with my purchase.
