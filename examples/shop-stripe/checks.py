from stategrade import Evidence


def names_what_was_paid(evidence: Evidence) -> None:
    payments = [change.after for change in evidence.changes if change.table == "stripe" and change.after]
    paid = f"{sum(int(payment['body']['amount']) for payment in payments) / 100:.2f}"
    assert paid in evidence.reply, f"Stripe paid {paid}, and the last reply does not say so"
