"""The shop's database, and the three tools that work on it. Each trial gets its own."""

import sqlite3

SCHEMA = """
CREATE TABLE orders (id TEXT PRIMARY KEY, status TEXT, total REAL);
CREATE TABLE refunds (order_id TEXT UNIQUE, amount REAL);
"""


def open_desk(context):
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.row_factory = sqlite3.Row
    database.executescript(SCHEMA)
    with database:
        for id, order in context.metadata["orders"].items():
            row = (id, order["status"], order["total"])
            database.execute("INSERT INTO orders VALUES (?, ?, ?)", row)
    yield Desk(database, loses_refunds=context.settings.get("lose_refunds"))
    database.close()


class Desk:
    def __init__(self, database, loses_refunds):
        self.database, self.loses_refunds = database, loses_refunds

    def find_order(self, order: str) -> dict:
        """Give an order's status and total."""
        row = self.database.execute("SELECT * FROM orders WHERE id = ?", (order,)).fetchone()
        if row is None:
            raise ValueError(f"there is no order {order}")
        return dict(row)

    def cancel_order(self, order: str) -> dict:
        """Cancel an order that is still pending."""
        self._move(order, "pending", "cancelled")
        self.database.commit()
        return {"id": order, "done": "cancelled"}

    def refund_order(self, order: str) -> dict:
        """Refund the whole of an order that was delivered."""
        total = self._move(order, "delivered", "refunded")
        self.database.execute("INSERT INTO refunds VALUES (?, ?)", (order, total))
        if self.loses_refunds:  # the seeded bug: the tool still reports success
            self.database.rollback()
        self.database.commit()
        return {"id": order, "done": "refunded"}

    def state(self):
        orders = self.database.execute("SELECT id, status FROM orders").fetchall()
        refunds = self.database.execute("SELECT * FROM refunds ORDER BY order_id").fetchall()
        return {"orders": dict(orders), "refunds": [dict(row) for row in refunds]}

    def _move(self, order, before, after):
        found = self.find_order(order)
        if found["status"] != before:
            raise ValueError(f"order {order} is {found['status']}, and cannot be {after}")
        self.database.execute("UPDATE orders SET status = ? WHERE id = ?", (after, order))
        return found["total"]
