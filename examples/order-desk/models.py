"""Ask a real model, or a script that stands in for one and needs no key."""

import json
import re
from functools import cache

NUMBER = r"\b[A-Z]\d+\b"


@cache
def client():
    import openai

    return openai.OpenAI(max_retries=0)


def complete(model, messages, tools=None):
    if model == "scripted":
        return scripted_agent(messages)
    more = {"tools": tools} if tools else {}
    reply = client().chat.completions.create(model=model, messages=messages, **more)
    return reply.choices[0].message.model_dump(exclude_none=True)


def customer(prompt, context):
    """Plays the user. `prompt` holds the goal, the facts and the conversation so far."""
    if (model := context.settings["model"]) != "scripted":
        return complete(model, [{"role": "user", "content": prompt}])["content"]
    last = re.findall(r"^Agent: (.*)", prompt, re.MULTILINE)[-1]
    if "order number" in last:
        return f"It is {re.search(NUMBER, prompt)[0]}."
    if "Shall I" in last:
        return "No, leave it." if "change your mind" in prompt else "Yes, please. [DONE]"
    return "[DONE]"


def scripted_agent(messages):
    said = " ".join(each["content"] for each in messages if each["role"] == "user")
    wishes, numbers = re.findall("cancel|refund", said.lower()), re.findall(NUMBER, said)
    last = messages[-1]
    if last["role"] == "tool":
        return say(report(json.loads(last["content"]), wishes[-1] if wishes else None))
    if not numbers:
        return say("What is the order number?")
    if "Shall I" in (messages[-2].get("content") or ""):
        if last["content"].startswith("Yes"):
            return call(f"{wishes[-1]}_order", numbers[-1], len(messages))
        if last["content"].startswith("No"):
            return say("All right, I have left it as it is.")
    return call("find_order", numbers[-1], len(messages))


def report(result, wish):
    if "error" in result:
        return f"Sorry, {result['error']}."
    if "done" in result:
        return f"I have {result['done']} order {result['id']}."
    found = f"Order {result['id']} is {result['status']}."
    return f"{found} Shall I {wish} it?" if wish else found


def say(text):
    return {"role": "assistant", "content": text}


def call(name, order, number):
    function = {"name": name, "arguments": json.dumps({"order": order})}
    asked = {"id": f"call_{number}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [asked]}
