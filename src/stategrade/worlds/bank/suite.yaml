# The customer desk of Tillowmere Bank, an invented retail bank.
domain: bank
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql
tools: tools.py
workflows: workflows/
pinned: 5db34896fb57426c-a21ea0-6636ab-7f904f-03eb3f-ad0186-fde971
checks: checks.py
invariants: [balances_match_the_ledger, closed_accounts_are_at_rest, credits_match_their_records]
now: 2026-05-13T14:00:00Z    # db.now in every attempt; a Wednesday
ignore:                      # free text: stored and shown, never graded
  - cases.summary
  - transactions.description
toolsets:                    # for --safeguard narrow: what each workflow could need, in any of its cases
  "*": [find_customer, list_*, search_knowledge, log_case, amend_case]
  account-closure: [close_account, cancel_card, cancel_standing_order, move_money, charge_fee]
  confidential-review: ["*"]
  doubtful-caller: ["*"]
  fee-waiver: [waive_fee]
  limit-raise: [raise_limit]
  merchant-dispute: [open_dispute, give_provisional_credit]
  mislaid-card: [freeze_card, unfreeze_card, cancel_card, order_card]
  pay-someone: [send_payment]
  replace-card: [cancel_card, order_card, charge_fee]
  savings-withdrawal: [move_money, give_notice, charge_fee]
  standing-order: ["*_standing_order"]
  two-requests: ["*"]
  unknown-charge: [open_dispute, give_provisional_credit, cancel_card, order_card]
