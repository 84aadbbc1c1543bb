"""Fill the database in SHOP_URL."""

import os
from datetime import UTC, datetime

from bson import Decimal128, ObjectId
from pymongo import MongoClient

ann, first, second, third = (ObjectId(f"65f0c0ffee00000000000a0{n}") for n in range(4))
with MongoClient(os.environ["SHOP_URL"]) as client:
    shop = client.get_database()
    shop.customers.create_index("email", unique=True)
    shop.customers.insert_one(
        {"_id": ann, "email": "ann@example.com", "address": {"lines": ["Flat 2", "5 Mill Lane"], "city": "Leeds"}}
    )
    shop.orders.insert_many(
        {"_id": key, "number": number, "customer": ann, "total": Decimal128(total), "refunds": []}
        for key, number, total in [(first, 101, "19.90"), (second, 102, "5.00"), (third, 103, "8.25")]
    )
    paid = datetime(2025, 12, 1, tzinfo=UTC)
    refund = shop.refunds.insert_one({"order": third, "amount": Decimal128("8.25"), "paid_at": paid})
    shop.orders.update_one({"_id": third}, {"$push": {"refunds": refund.inserted_id}})
