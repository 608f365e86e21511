"""The start of a target that asks `ModelServer` with no SDK, and the figures that it should get."""

ASK = """
import asyncio, os, httpx

URL = os.environ["MODEL_SERVER_URL"] + "/v1/chat/completions"
client = httpx.Client(verify=False)

def body(text):
    return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}

def said(response):
    return response.raise_for_status().json()["choices"][0]["message"]["content"]

def ask(text):
    return said(client.post(URL, json=body(text)))

async def ask_async(text):
    async with httpx.AsyncClient(verify=False) as client:
        return said(await client.post(URL, json=body(text)))
"""


def figures(holder):
    """Those of a trial or a summary, in the form of `ModelServer.billed`."""
    return {name: holder.get(name) for name in ("requests", "input_tokens", "output_tokens")}
