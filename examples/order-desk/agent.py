"""The agent under test. nofluke calls it once for each turn of the customer."""

import json

from desk import Desk
from models import complete

PROMPT = """You work at a shop's order desk. Ask for the order number if you lack it, and look the \
order up. Before you cancel or refund an order, ask the customer to confirm. Be brief."""
NAMES = ("find_order", "cancel_order", "refund_order")
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": getattr(Desk, name).__doc__, "parameters": ORDER},
    }
    for name in NAMES
]


def answer(messages, context):
    # `messages` has only what was said, so the tool calls are kept in the trial's memory.
    history = context.memory.setdefault("history", [{"role": "system", "content": PROMPT}])
    history.append(messages[-1])
    for _ in range(8):
        history.append(reply := complete(context.settings["model"], history, TOOLS))
        if not reply.get("tool_calls"):
            return history
        for call in reply["tool_calls"]:
            result = json.dumps(carry_out(call["function"], context.fixture))
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise RuntimeError("the model keeps calling tools")


def carry_out(call, desk):
    if call["name"] not in NAMES:
        return {"error": "there is no such tool"}
    try:
        return getattr(desk, call["name"])(**json.loads(call["arguments"]))
    except (ValueError, TypeError) as error:
        return {"error": str(error)}
