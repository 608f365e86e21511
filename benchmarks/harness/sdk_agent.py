"""A target that makes `requests` with the openai SDK. With no `messages`, it makes none."""

from functools import cache

from openai import AsyncOpenAI

from nofluke import Context


@cache
def client(url: str) -> AsyncOpenAI:
    return AsyncOpenAI(base_url=url, api_key="none")


async def answer(question: str, context: Context) -> str:
    settings = context.settings
    if not settings["messages"]:
        return "ok"
    earlier = [
        {"role": ("assistant", "user")[turn % 2], "content": f"{turn}, {question}. " + "word " * 40}
        for turn in range(settings["messages"] - 1)
    ]
    asked = {"model": "gpt-4o", "messages": [*earlier, {"role": "user", "content": question}]}
    create = client(settings["url"]).chat.completions.create
    for _ in range(settings.get("requests", 1) - 1):
        await create(**asked)
    if not settings["stream"]:
        return (await create(**asked)).choices[0].message.content
    chunks = await create(**asked, stream=True, stream_options={"include_usage": True})
    return "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices])
