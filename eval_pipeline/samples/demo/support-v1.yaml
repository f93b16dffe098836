# Version 1, a first draft: the teams have only short descriptions.
# The embedded model needs no key. It picks the option that reads most like the ticket.
name: support
target: {kind: embedded}

questions:
  team:
    title: Routing team
    type: choice
    ask: Which team should handle this ticket?
    options:
      billing: Invoices, payments and refunds
      technical: Bugs, errors and help using the product
      account: Logins, users and permissions
      sales: Pricing, quotes and demos
    lens: {other: true}

  tone:
    title: Customer tone
    type: choice
    ask: How does the customer sound?
    options:
      calm:
        description: Neutral and matter-of-fact
        examples:
          - Could you confirm how the invoice date is set?
          - The report shows an error when I filter by month.
          - Please add a second administrator to our account.
          - We would like pricing for about sixty users.
      frustrated:
        description: Annoyed or angry
        examples:
          - You have billed me wrongly yet again and nobody replies. Unacceptable.
          - It is STILL broken. How many times do I have to report this?
          - I am sick of being locked out, this is ridiculous.
          - I have asked for a price three times and been ignored. Very disappointing.
      pleased:
        description: Happy or grateful
        examples:
          - Thanks so much for sorting out the invoice, brilliant service!
          - We love the new release, great work. One tiny bug to mention.
          - Your team has been wonderful, could you add one more user?
          - The trial went really well and everyone is delighted with it.

  # The encoder mostly sees topics, so both sides get the same ones.
  urgent:
    title: Urgent
    type: yes_no
    ask: Does this ticket need an answer today?
    examples:
      yes:
        - Our payment failed and the service will be cut off tonight.
        - Everything stopped working this morning and nobody can do their job.
        - I am locked out and have a meeting in an hour.
        - We need the signed quote by five today or the budget is gone.
      no:
        - Could the next invoice show our new address? Any time this month is fine.
        - A button in the reports page is misaligned, nothing serious.
        - How do I change a user's role in our account?
        - We are comparing plans and prices for next year.
