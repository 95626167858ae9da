"""Real clients finish a loop with a tool, each through the API that it uses by default."""

import asyncio
import json

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from agent_model import ANSWER, WEATHER
from chat_models import user
from huggingface_hub import snapshot_download
from langchain.agents import create_agent
from serving import Server

ASKED = "What is the weather in Lima?"
FUNCTION = {"name": "weather", "description": "The weather in a city", "parameters": WEATHER}
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def weather(agent, monkeypatch):
    """The tool, which must be called once. Clients get the server's address and trace nothing."""
    settings = {"OPENAI_BASE_URL": f"http://{agent.address}/v1", "OPENAI_API_KEY": "x"}
    settings |= {"ANTHROPIC_BASE_URL": f"http://{agent.address}", "ANTHROPIC_API_KEY": "x"}
    settings |= {"OPENAI_API_BASE": settings["OPENAI_BASE_URL"], "LANGSMITH_TRACING": "false"}
    settings |= {"ANTHROPIC_API_URL": settings["ANTHROPIC_BASE_URL"]}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    agents.set_tracing_disabled(True)
    calls = []

    def weather(city: str, days: int) -> str:
        """The weather in a city."""
        calls.append((city, days))
        return "sunny"

    yield weather
    assert calls == [("Lima", 2)]


def chat_loop(client, stream, tool, **more):
    messages = user(ASKED)
    for _ in range(4):
        function = FUNCTION | {"strict": True}
        asked = {
            "model": "m",
            "messages": messages,
            "tools": [{"type": "function", "function": function}],
        }
        if stream:
            with client.chat.completions.stream(**asked, **more) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(**asked, **more).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            said = tool(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": said})
    return None


@both_ways
def test_openais_chat_completions(weather, stream):
    with openai.OpenAI() as client:
        assert chat_loop(client, stream, weather) == ANSWER


@both_ways
def test_openais_responses(weather, stream):
    with openai.OpenAI(_strict_response_validation=True) as client:

        def respond(**asked):
            asked |= {"model": "m", "tools": [{"type": "function", "strict": False, **FUNCTION}]}
            if not stream:
                return client.responses.create(**asked)
            with client.responses.stream(**asked) as events:
                return events.get_final_response()

        first = respond(input=ASKED)
        assert [item.type for item in first.output] == ["reasoning", "message", "function_call"]
        call = first.output[-1]
        said = weather(**json.loads(call.arguments))
        output = {"type": "function_call_output", "call_id": call.call_id, "output": said}
        assert respond(previous_response_id=first.id, input=[output]).output_text == ANSWER


@both_ways
def test_anthropics_messages(weather, stream):
    with anthropic.Anthropic(_strict_response_validation=True) as client:
        runner = client.beta.messages.tool_runner(
            model="m",
            max_tokens=2000,
            messages=user(ASKED),
            tools=[anthropic.beta_tool(weather)],
            thinking={"type": "enabled", "budget_tokens": 1024},
            stream=stream,
        )
        first, last = (turn.get_final_message() if stream else turn for turn in runner)
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use"]
    assert (first.stop_reason, first.content[0].thinking) == ("tool_use", "I need the weather.")
    assert (last.stop_reason, last.content[0].text) == ("end_turn", ANSWER)


@both_ways
def test_openais_agents(weather, stream):
    async def run():
        async with openai.AsyncOpenAI() as client:
            config = agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=client))
            helper = agents.Agent(
                "a", instructions="Help.", model="m", tools=[agents.function_tool(weather)]
            )
            if not stream:
                return await agents.Runner.run(helper, ASKED, run_config=config)
            result = agents.Runner.run_streamed(helper, ASKED, run_config=config)
            assert [event async for event in result.stream_events()]
            return result

    assert asyncio.run(run()).final_output == ANSWER


@both_ways
@pytest.mark.parametrize("model", ["openai:m", "anthropic:m"])
def test_pydantic_ai(weather, model, stream):
    seen = []

    async def drain(_, events):
        seen.extend([event async for event in events])

    async def run():
        async with pydantic_ai.Agent(model, tools=[weather]) as helper:
            return await helper.run(ASKED, event_stream_handler=drain if stream else None)

    assert asyncio.run(run()).output == ANSWER
    assert bool(seen) == stream


@both_ways
@pytest.mark.parametrize("model", ["openai:m", "anthropic:m"])
def test_langchain(weather, model, stream):
    helper = create_agent(model, [weather])
    if stream:
        chunks = [chunk for chunk, _ in helper.stream({"messages": ASKED}, stream_mode="messages")]
        assert "".join(chunk.text for chunk in chunks).endswith(ANSWER)
    else:
        assert helper.invoke({"messages": ASKED})["messages"][-1].text == ANSWER


def test_a_real_model_chooses_to_call():
    name = "ibm-granite/granite-3.1-1b-a400m-instruct"
    folder = snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    cities = []

    def weather(city, days=1):
        cities.append(city)
        return json.dumps({"city": city, "days": days, "sky": "foggy", "celsius": 17})

    with Server(folder, "-c", 1024, "--gpu-memory-utilization", 0.4) as server:
        answer = chat_loop(server.client, True, weather, temperature=0, tool_choice="auto")
    assert cities == ["Lima"]
    assert "17" in answer
