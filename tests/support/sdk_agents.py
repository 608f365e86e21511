"""One small agent for each SDK and framework: it offers `lookup`, runs it, and returns plain text.

Each asks the server at MODEL_SERVER_URL, and streams if its question contains "stream". The file
imports nothing of the tests, so it can be copied into a project, and an SDK only when it is used.
"""

import asyncio
import json
import os
import threading
from functools import wraps

MODEL = "gpt-4o-mini"
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
FUNCTION = {"name": "lookup", "description": "Look a key up.", "parameters": SCHEMA}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]


def value_of(key):
    return f"value of {key}"


def lookup(key: str) -> str:
    """Look a key up."""
    return value_of(key)


def shared(make):
    """Make one client for each server and event loop, as an application would."""
    made, lock = {}, threading.Lock()

    @wraps(make)
    def client():
        key = (os.environ["MODEL_SERVER_URL"], asyncio._get_running_loop())
        with lock:
            if key not in made:
                made[key] = make(key[0])
            return made[key]

    return client


def asking(question):
    return [{"role": "user", "content": question}]


@shared
def openai_client(url):
    import openai

    return openai.OpenAI(base_url=f"{url}/v1", api_key="k")


@shared
def async_openai_client(url):
    import openai

    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k")


@shared
def aiohttp_openai_client(url):
    import openai

    session = openai.DefaultAioHttpClient()
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", http_client=session)


def _chat_results(message):
    calls = message.tool_calls or ()
    results = [(call.id, lookup(**json.loads(call.function.arguments))) for call in calls]
    return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]


def openai_chat(question):
    chat, messages = openai_client().chat.completions, asking(question)
    options = {"model": MODEL, "messages": messages, "tools": CHAT_TOOLS}
    while True:
        if "stream" in question:
            with chat.stream(**options) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = chat.create(**options).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message.to_dict(), *_chat_results(message)]


async def openai_aiohttp(question):
    chat, messages = aiohttp_openai_client().chat.completions, asking(question)
    options = {"model": MODEL, "messages": messages, "tools": CHAT_TOOLS}
    while True:
        if "stream" in question:
            async with chat.stream(**options) as stream:
                message = (await stream.get_final_completion()).choices[0].message
        else:
            message = (await chat.create(**options)).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message.to_dict(), *_chat_results(message)]


async def openai_responses(question):
    """It also embeds the question first."""
    client, items, streams = async_openai_client(), asking(question), "stream" in question
    await client.embeddings.create(model="text-embedding-3-small", input=question)
    tools = [{"type": "function", **FUNCTION}]
    while True:
        reply = await client.responses.create(model=MODEL, input=items, tools=tools, stream=streams)
        if streams:
            reply = [event async for event in reply][-1].response
        if (call := reply.output[0]).type != "function_call":
            return reply.output_text
        result = {"call_id": call.call_id, "output": lookup(**json.loads(call.arguments))}
        items += [call.to_dict(), {"type": "function_call_output", **result}]


@shared
def anthropic_client(url):
    import anthropic

    return anthropic.Anthropic(base_url=url, api_key="k")


def anthropic_messages(question):
    api, messages = anthropic_client().messages, asking(question)
    tools = [{"name": "lookup", "input_schema": SCHEMA}]
    options = {"model": "claude-haiku-4-5", "max_tokens": 64, "messages": messages, "tools": tools}
    while True:
        if "stream" in question:
            with api.stream(**options) as stream:
                block = stream.get_final_message().content[0]
        else:
            block = api.create(**options).content[0]
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": lookup(**block.input)}
        messages += [{"role": "assistant", "content": [block.to_dict()]}, *asking([result])]


@shared
def gemini_client(url):
    from google import genai

    return genai.Client(api_key="k", vertexai=False, http_options={"base_url": url})


def gemini(question):
    models = gemini_client().models
    options = {"model": "gemini-2.5-flash", "contents": question, "config": {"tools": [lookup]}}
    if "stream" in question:
        return _gemini_text(models.generate_content_stream(**options))
    return _gemini_text([models.generate_content(**options)])


async def gemini_async(question):
    """The SDK sends these through aiohttp, where that is installed."""
    models = gemini_client().aio.models
    options = {"model": "gemini-2.5-flash", "contents": question, "config": {"tools": [lookup]}}
    if "stream" in question:
        return _gemini_text(
            [each async for each in await models.generate_content_stream(**options)]
        )
    return _gemini_text([await models.generate_content(**options)])


def _gemini_text(chunks):
    return "".join(part.text or "" for chunk in chunks for part in chunk.parts)


@shared
def bedrock_client(url):
    import botocore.session

    keys = {"aws_access_key_id": "k", "aws_secret_access_key": "k"}
    session = botocore.session.Session()
    return session.create_client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)


def bedrock(question):
    client, messages = bedrock_client(), asking([{"text": question}])
    tools = {"tools": [{"toolSpec": {"name": "lookup", "inputSchema": {"json": SCHEMA}}}]}
    options = {"modelId": "amazon.nova-lite-v1:0", "messages": messages, "toolConfig": tools}
    while True:
        if "stream" in question:
            block = _bedrock_block(list(client.converse_stream(**options)["stream"]))
        else:
            block = client.converse(**options)["output"]["message"]["content"][0]
        if not (call := block.get("toolUse")):
            return block["text"]
        result = {"toolUseId": call["toolUseId"], "content": [{"text": lookup(**call["input"])}]}
        messages += [{"role": "assistant", "content": [block]}, *asking([{"toolResult": result}])]


def _bedrock_block(events):
    deltas = [each["contentBlockDelta"]["delta"] for each in events if "contentBlockDelta" in each]
    if not (start := events[1].get("contentBlockStart")):
        return {"text": "".join(delta["text"] for delta in deltas)}
    arguments = json.loads("".join(delta["toolUse"]["input"] for delta in deltas))
    return {"toolUse": start["start"]["toolUse"] | {"input": arguments}}


@shared
def ollama_client(url):
    import ollama

    return ollama.Client(host=url)


def ollama_chat(question):
    messages, streams = asking(question), "stream" in question
    while True:
        reply = ollama_client().chat("llama3.2", messages, tools=CHAT_TOOLS, stream=streams)
        said = [chunk.message for chunk in (reply if streams else [reply])]
        if not (calls := said[0].tool_calls):
            return "".join(message.content for message in said)
        messages += [said[0], {"role": "tool", "content": lookup(**calls[0].function.arguments)}]


@shared
def pydantic_agent(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=async_openai_client())
    return Agent(OpenAIChatModel(MODEL, provider=provider), tools=[lookup])


async def pydantic_ai_agent(question):
    if "stream" not in question:
        return (await pydantic_agent().run(question)).output
    async with pydantic_agent().run_stream(question) as run:
        return await run.get_output()


async def agents_sdk(question):
    import agents

    model = agents.OpenAIResponsesModel(MODEL, async_openai_client())
    agent = agents.Agent("helper", model=model, tools=[agents.function_tool(lookup)])
    config = agents.RunConfig(tracing_disabled=True)
    if "stream" not in question:
        return (await agents.Runner.run(agent, question, run_config=config)).final_output
    run = agents.Runner.run_streamed(agent, question, run_config=config)
    async for _ in run.stream_events():
        pass
    return run.final_output


@shared
def graph(url):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model=MODEL, base_url=f"{url}/v1", api_key="k").bind_tools([lookup])
    nodes = StateGraph(MessagesState)
    nodes.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    nodes.add_node("tools", ToolNode([lookup]))
    nodes.add_edge(START, "model").add_edge("tools", "model")
    return nodes.add_conditional_edges("model", tools_condition).compile()


def langgraph_agent(question):
    state = {"messages": asking(question)}
    if "stream" not in question:
        return graph().invoke(state)["messages"][-1].content
    chunks = graph().stream(state, stream_mode="messages")
    return "".join(chunk.content for chunk, about in chunks if about["langgraph_node"] == "model")


AGENTS = [
    *("openai_chat", "openai_aiohttp", "openai_responses", "anthropic_messages", "gemini"),
    *("gemini_async", "bedrock", "ollama_chat", "pydantic_ai_agent", "agents_sdk"),
    "langgraph_agent",
]
