# Version 2, the next edit: fuller descriptions and examples for each team, reworded tones,
# and for Urgent one more example a side. No example comes from tickets.csv.
name: support
target: {kind: embedded}

questions:
  team:
    title: Routing team
    type: choice
    ask: Which team should handle this ticket?
    options:
      billing:
        description: Money owed or already paid, such as invoices, receipts, charges, refunds, tax and payment methods
        examples:
          - The total on this month's invoice is higher than I expected.
          - Please return the money for the months we did not use.
          - Our subscription payment did not go through.
          - Where can I download our past receipts?
          - The wrong rate of tax was applied to our bill.
          - When is our next renewal payment due?
      technical:
        description: The product misbehaving or how to use it, such as bugs, outages, slowness, imports, exports, integrations and the API
        examples:
          - I get an error message whenever I open a project.
          - The site keeps timing out.
          - Changes made in the mobile app never reach the web version.
          - Our integration gets an unexpected response from your API.
          - Some rows are missing from the file I exported.
          - How do I add a custom field to a report?
      account:
        description: Who can get in and what they may do, such as sign-in, passwords, two-factor codes, users, roles, ownership and closing an account
        examples:
          - I have forgotten my username and password.
          - My verification code is rejected when I sign in.
          - Please give my colleague administrator permissions.
          - How do I invite or remove team members?
          - I think our account has been compromised.
          - I want to update the personal details on my profile.
      sales:
        description: Buying or expanding, such as plans, prices, quotes, demos, trials, discounts and new contracts
        examples:
          - Please prepare a quote for our organisation.
          - We would like a walkthrough of the product before deciding.
          - Which subscription would suit a growing agency?
          - We are considering an upgrade and more licences.
          - Is the price negotiable for a large order?
          - Our purchasing team wants to discuss contract terms.
    lens: {other: true}

  tone:
    title: Customer tone
    type: choice
    ask: How does the customer sound?
    options:
      calm:
        description: A neutral, matter-of-fact question or request
        examples:
          - Could you confirm how the invoice date is set?
          - The report shows an error when I filter by month.
          - Please add a second administrator to our account.
          - We would like pricing for about sixty users.
      frustrated:
        description: An annoyed, angry or disappointed complaint
        examples:
          - You have billed me wrongly yet again and nobody replies. Unacceptable.
          - It is STILL broken. How many times do I have to report this?
          - I am sick of being locked out, this is ridiculous.
          - I have asked for a price three times and been ignored. Very disappointing.
      pleased:
        description: Happy, grateful or full of praise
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
        - An intruder has access to our data right now.
      no:
        - Could the next invoice show our new address? Any time this month is fine.
        - A button in the reports page is misaligned, nothing serious.
        - How do I change a user's role in our account?
        - We are comparing plans and prices for next year.
        - Here is a suggestion for a future release.
