from bson import json_util
from pymongo import MongoClient

from stategrade import Database, ToolError, tool


@tool
def find_customer(db: Database, email: str) -> str:
    """Return a customer with their orders."""
    with MongoClient(db.address.url) as client:
        shop = client.get_database()
        if not (customer := shop.customers.find_one({"email": email})):
            raise ToolError("There is no such customer.")
        return json_util.dumps(customer | {"orders": list(shop.orders.find({"customer": customer["_id"]}))})


@tool(irreversible=True)
def refund(db: Database, number: int) -> str:
    """Refund an order in full."""
    with MongoClient(db.address.url) as client:
        shop = client.get_database()
        if not (order := shop.orders.find_one({"number": number})):
            raise ToolError("There is no such order.")
        new = shop.refunds.insert_one({"order": order["_id"], "amount": order["total"], "paid_at": db.now})
        update = {"$push": {"refunds": new.inserted_id}, "$set": {"refunded_at": db.now}}
        shop.orders.update_one({"_id": order["_id"]}, update)
        return f"Refunded {order['total']}."


@tool
def set_address_lines(db: Database, email: str, lines: list[str]) -> str:
    """Replace the lines of a customer's address."""
    with MongoClient(db.address.url) as client:
        result = client.get_database().customers.update_one({"email": email}, {"$set": {"address.lines": lines}})
        if not result.matched_count:
            raise ToolError("There is no such customer.")
        return "Changed."
