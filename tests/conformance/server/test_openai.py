import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from program import run_json
from scripted_model import BOS

FRANCE = "The capital of France is"
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("weather", "time")
]
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True])


def user(text):
    return [{"role": "user", "content": text}]


def complete(server, prompt, stream=False, **fields):
    """The first choice's pieces of text, and its last part."""
    fields = {"temperature": 0, "max_tokens": 20} | fields
    reply = server.client.completions.create(
        model="m", prompt=prompt, stream=stream, extra_body=fields
    )
    choices = [chunk.choices[0] for chunk in (reply if stream else [reply])]
    assert [choice.finish_reason for choice in choices[:-1]] == [None] * (len(choices) - 1)
    return [choice.text for choice in choices if choice.text], choices[-1]


def chat(server, messages, stream=False, **fields):
    """The whole completion, put together by the client if it streams."""
    arguments = {"model": "m", "messages": messages, "extra_body": {"temperature": 0} | fields}
    if not stream:
        return server.client.chat.completions.create(**arguments)
    with server.client.chat.completions.stream(
        **arguments, stream_options={"include_usage": True}
    ) as s:
        list(s)
        return s.current_completion_snapshot


def test_models(real):
    (model,) = real.client.models.list()
    assert (model.id, model.max_model_len) == ("m", 2048)
    assert real.client.models.retrieve("m") == model
    with pytest.raises(openai.NotFoundError, match="other"):
        real.client.completions.create(model="other", prompt="a")


@BOTH_WAYS
def test_a_completion_is_what_generate_writes(real, real_model, stream):
    (expected,) = run_json("generate", "-m", real_model, "-p", FRANCE, "-n", 20)
    pieces, last = complete(real, FRANCE, stream)
    assert ("".join(pieces), last.finish_reason) == (expected["text"], "length")


@BOTH_WAYS
def test_chat_is_what_generate_writes(real, real_model, stream):
    question = "What is the capital of Peru?"
    (expected,) = run_json("generate", "-m", real_model, "--chat", "-p", question)
    reply = chat(
        real, user([{"type": "text", "text": question}]), stream, logprobs=True, top_logprobs=2
    )
    (choice,) = reply.choices
    assert "Lima" in choice.message.content
    assert (choice.message.role, choice.message.content) == ("assistant", expected["text"])
    assert choice.finish_reason == "stop"
    assert reply.usage.prompt_tokens == len(expected["prompt_token_ids"])
    assert (
        reply.usage.completion_tokens == len(expected["token_ids"]) == len(choice.logprobs.content)
    )
    first = choice.logprobs.content[0]
    assert bytes(first.bytes).decode() == first.token == first.top_logprobs[0].token
    assert len(first.top_logprobs) == 2


def test_several_prompts_and_choices_keep_their_order(scripted):
    reply = scripted.client.completions.create(
        model="m", prompt=["[count]", "[think]"], n=2, max_tokens=1
    )
    texts = [(choice.index, choice.text) for choice in reply.choices]
    assert texts == list(enumerate(["one", "one", "<think>\n", "<think>\n"]))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (4, 4)


def test_usage_ends_a_stream(scripted):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = scripted.events(
        "/v1/completions", prompt="[loop]", max_tokens=3, stream=True, stream_options=options
    )
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 3, 3]
    assert chunks[-1]["choices"] == []
    assert len({chunk["id"] for chunk in chunks}) == 1


def test_chat_and_completions_each_get_one_bos(scripted):
    as_chat = chat(scripted, user("a"), return_token_ids=True).prompt_token_ids
    assert as_chat == complete(scripted, "a", return_token_ids=True)[1].prompt_token_ids
    assert (as_chat[0], len(as_chat)) == (BOS, 2)


def test_characters_and_spaces_survive_streaming(scripted):
    assert complete(scripted, "[glutton]", True)[0] == ["饕", "餮", "🦩"]
    assert complete(scripted, "[count]", True, max_tokens=3)[0] == ["one", " two", " three"]


@BOTH_WAYS
@pytest.mark.parametrize(
    ("stop", "end"),
    [("port", " re"), ("\n", " report."), ("\nQuestion:", " report."), ("e r", "e")],
)
def test_no_part_of_a_stop_string_is_sent(scripted, stream, stop, end):
    pieces, last = complete(scripted, "[count]", stream, stop=stop)
    assert "".join(pieces) == "one two three report.\nQuestion".partition(stop.rstrip(":"))[0]
    assert "".join(pieces).endswith(end)
    assert (last.finish_reason, last.stop_reason) == ("stop", stop)


@pytest.mark.parametrize("prompt", [FRANCE, "Q: What is the capital of France? One word.\nA:\n"])
def test_a_bad_word_is_not_written(real, prompt):
    assert "Paris" in complete(real, prompt)[1].text
    assert "Paris" not in complete(real, prompt, bad_words=["Paris"])[1].text


def test_a_bad_word_of_several_tokens_loses_its_last(real):
    assert (
        complete(real, "The Eiffel Tower is in Paris. The E", max_tokens=2)[1].text == "iffel Tower"
    )
    assert (
        "iffel Tower"
        not in complete(real, "The Eiffel Tower is in Paris. The E", bad_words=["iffel Tower"])[
            1
        ].text
    )


def test_each_seed_repeats_its_own_reply(real):
    def text(seed):
        return complete(real, "Once upon a time", temperature=1, seed=seed, max_tokens=12)[1].text

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(text, range(8)))
    assert len(set(together)) == 8
    assert together == [text(seed) for seed in range(8)]


@BOTH_WAYS
def test_echo_scores_every_token(real, stream):
    tokens = real.post("/tokenize", prompt="One two three four five six seven eight nine ten")[
        "tokens"
    ]
    _, choice = complete(real, tokens, stream, echo=True, logprobs=1, max_tokens=1)
    lists = choice.logprobs
    assert [len(entries) for entries in lists.to_dict().values()] == [11] * 4
    assert lists.token_logprobs[0] is lists.top_logprobs[0] is None
    assert lists.token_logprobs[-1] == max(lists.top_logprobs[-1].values())
    assert [
        choice.text[at:][: len(t)] for at, t in zip(lists.text_offset, lists.tokens, strict=True)
    ] == lists.tokens
    scored = complete(real, tokens, stream, echo=True, logprobs=1, max_tokens=0)[1]
    assert scored.logprobs.token_logprobs == lists.token_logprobs[:10]


def test_prompt_logprobs_are_whole_after_a_cache_hit(real):
    tokens = list(range(1000, 1070))
    complete(real, tokens, max_tokens=1)
    first, second = (
        complete(real, tokens, prompt_logprobs=1, max_tokens=1)[1].prompt_logprobs for _ in "ab"
    )
    assert first == second
    assert first[0] is None
    assert all(str(token) in entry for token, entry in zip(tokens[1:], first[1:], strict=True))


def test_salts_and_a_reset_keep_prefixes_apart(scripted):
    def cached(**fields):
        usage = scripted.post("/v1/completions", prompt="z" * 40, **fields)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(), cached(), cached(cache_salt="a"), cached(cache_salt="a")] == [0, 32, 0, 32]
    assert scripted.request("POST", "/reset_prefix_cache").status == 200
    assert cached() == 0


def test_vllms_fields(scripted):
    def reply(prompt, **fields):
        return complete(scripted, prompt, return_token_ids=True, **fields)[1]

    one, two, three = reply("[count]").token_ids[:3]
    assert reply("[count]", stop_token_ids=[three]).text == "one two"
    assert reply("[count]", stop="wo", include_stop_str_in_output=True).text == "one two"
    assert reply("a", allowed_token_ids=[two], max_tokens=2).text == " two two"
    assert reply("a", logit_bias={str(one): 100}, max_tokens=2).text == "oneone"
    assert reply("a", ignore_eos=True, skip_special_tokens=False, max_tokens=2).text == "</s></s>"
    assert len(reply("a", min_tokens=3).token_ids) == 4
    assert len(reply("abcdef", truncate_prompt_tokens=2).prompt_token_ids) == 2
    assert (
        reply("[count]", logprobs=0, return_tokens_as_token_ids=True).logprobs.tokens[0]
        == f"token_id:{one}"
    )
    assert scripted.post("/v1/completions", prompt="a", request_id="x")["id"] == "cmpl-x"


def test_null_is_the_same_as_absent(scripted):
    names = "temperature stop seed max_tokens n logprobs"
    names += " tools tool_choice stream_options response_format"
    choice = scripted.post(
        "/v1/chat/completions", messages=user("[think]"), **dict.fromkeys(names.split())
    )
    assert choice["choices"][0]["message"]["content"] == "Yes."


@BOTH_WAYS
@pytest.mark.parametrize(
    ("script", "content", "names"),
    [("[hermes]", "Let me see.", ["weather", "time"]), ("[llama]", "", ["weather"])],
)
def test_tool_calls(scripted, stream, script, content, names):
    (choice,) = chat(scripted, user(script), stream, tools=TOOLS).choices
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content or "") == ("tool_calls", content)
    assert [call.function.name for call in calls] == names
    assert json.loads(calls[0].function.arguments) == {"city": "Lima", "days": 2}

    result = {"role": "tool", "tool_call_id": calls[0].id, "content": "[think]"}
    after = chat(scripted, [*user("a"), choice.message, result], tools=TOOLS)
    assert after.choices[0].message.content == "Yes."


def test_calls_can_be_limited(scripted):
    assert (
        "<tool_call>"
        in chat(scripted, user("[hermes]"), tools=TOOLS, tool_choice="none")
        .choices[0]
        .message.content
    )
    assert (
        len(
            chat(scripted, user("[hermes]"), tools=TOOLS, parallel_tool_calls=False)
            .choices[0]
            .message.tool_calls
        )
        == 1
    )


@BOTH_WAYS
def test_reasoning_is_kept_apart(scripted, stream):
    message = chat(scripted, user("[think]"), stream).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hmm.", "Yes.")


def test_the_last_message_can_be_continued(real):
    messages = [*user("Name the capital of France."), {"role": "assistant", "content": FRANCE}]
    reply = chat(real, messages, continue_final_message=True, echo=True, max_tokens=1)
    assert reply.choices[0].message.content == FRANCE + " Paris"


def test_the_tokenizers_routes(real):
    reply = real.post("/tokenize", prompt="Hello 🦩", return_token_strs=True)
    assert (reply["count"], reply["token_strs"][0]) == (len(reply["tokens"]), "Hello")
    assert real.post("/detokenize", tokens=reply["tokens"]) == {"prompt": "Hello 🦩"}
    assert json.loads(real.request("GET", "/tokenizer_info").text)["eos_token"] == "<|im_end|>"
    assert [real.request("GET", path).status for path in ("/health", "/ping", "/version")] == [
        200
    ] * 3


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": -1},
        {"temperature": "hot"},
        {"top_p": 2},
        {"n": 0},
        {"n": 10**6},
        {"max_tokens": -3},
        {"max_tokens": 2**40},
        {"stop": [1]},
        {"logit_bias": {"x": 1}},
        {"logit_bias": {"999999": 1}},
        {"stream_options": {"include_usage": True}},
        {"guided_grammar": "root ::= [a]"},
        {"guided_choice": []},
        {"length_penalty": 2},
        {"best_of": 3},
    ],
    ids=str,
)
def test_a_bad_field_is_named(real, fields):
    for path, body in (
        ("/v1/completions", {"prompt": "a"}),
        ("/v1/chat/completions", {"messages": user("a")}),
    ):
        error = real.post(path, 400, **body, **fields)["error"]
        assert (error["param"], error["type"]) == (*fields, "BadRequestError")
        assert error["message"].startswith(*fields)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": ["a"]}, "messages[0]"),
        ({"messages": [{"role": "king", "content": "a"}]}, "messages[0].role"),
        ({"messages": user([{"type": "image_url"}])}, "messages[0].content"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [{}]}, "tools[0].function"),
        ({"top_logprobs": 21, "logprobs": True}, "top_logprobs"),
    ],
)
def test_a_bad_conversation_is_named(real, fields, param):
    assert (
        real.post("/v1/chat/completions", 400, **{"messages": user("a")} | fields)["error"]["param"]
        == param
    )


def test_a_conversation_past_the_context_is_refused(real):
    with pytest.raises(
        openai.BadRequestError, match=r"30\d\d tokens.*maximum context length is 2048"
    ):
        chat(real, user(" a" * 3000))
