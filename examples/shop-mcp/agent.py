"""Stands in for your agent. It follows rules instead of a model, so it needs no key. It has one bug."""

import re


def run(episode):
    number = int(re.search(r"\d+", episode.request)[0])
    order = episode.call("get_order", {"order_id": number}).json()
    if order["status"] != "paid":
        return f"Order {number} has been {order['status']}, so I cannot cancel it."
    amount = float(order["total"])
    episode.call("cancel_order", {"order_id": number})
    episode.call("refund", {"order_id": number, "amount": amount, "note": "Cancelled at the customer's request"})
    return f"Order {number} is cancelled, and {amount:.2f} is on its way back to you."
