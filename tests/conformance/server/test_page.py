import json
import re

import pytest
from agent_model import ANSWER, WEATHER
from playwright.sync_api import expect
from program import run_json
from scripted_model import MARKUP, write_scripted_model
from serving import Server

expect.set_options(timeout=20_000)


@pytest.fixture
def scripted(tmp_path):
    """Slow enough that an endless reply does not bury the browser."""
    model = write_scripted_model(tmp_path, intermediate_size=20_000)
    with Server(model, "--isa", "portable", "--threads", 1) as server:
        yield server


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    return page.locator(".assistant .content").last


def test_a_conversation(page, scripted):
    problems, addresses = [], set()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: addresses.add(request.url.split("/")[2]))
    page.goto(f"http://{scripted.address}/")
    expect(page.locator("#model")).to_have_text("m")
    send = page.get_by_role("button", name="Send")

    expect(say(page, "<b>[markup]")).to_have_text(MARKUP)
    expect(page.locator(".user .text")).to_have_text("<b>[markup]")
    expect(page.locator("#messages img, #messages b")).to_have_count(0)
    expect(send).to_be_visible()

    expect(say(page, "[loop]")).to_contain_text("and on and on")
    expect(page.locator("#queue")).to_contain_text("1 running")
    expect(page.locator("#speed b")).to_have_text(re.compile("^[1-9]"))
    speeds = page.locator("#speed canvas").evaluate(
        "canvas => Chart.getChart(canvas).data.datasets[0].data.map(point => point.y)"
    )
    assert max(speeds) > 0
    page.get_by_role("button", name="Stop").click()
    scripted.await_metric("num_requests_running", 0)

    page.get_by_role("button", name="New chat").click()
    page.get_by_label("Max tokens").fill("2")
    expect(say(page, "[count]")).to_have_text("one two")
    expect(page.locator(".note")).to_contain_text("limit")

    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert (problems, addresses) == ([], {scripted.address})


def test_a_refused_message_is_kept(page, scripted_model):
    with Server(scripted_model, "--api-key", "secret") as server:
        page.goto(f"http://{server.address}/")
        say(page, "[think]")
        expect(page.get_by_role("alert")).to_contain_text("API key")
        expect(page.get_by_label("Message", exact=True)).to_have_value("[think]")
        page.get_by_label("API key").fill("secret")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".content")).to_have_text("Yes.")
        expect(page.locator(".reasoning")).to_have_text("Hmm.")


def test_a_comment_in_the_stream_is_passed_over(page, scripted):
    def with_comment(route):
        response = route.fetch()
        route.fulfill(response=response, body=": keep-alive\n\n" + response.text())

    page.route("**/v1/chat/completions", with_comment)
    page.goto(f"http://{scripted.address}/")
    expect(page.locator("#model")).to_have_text("m")
    expect(say(page, "[markup]")).to_have_text(MARKUP)


def reply_with(page, text):
    """Every reply is then that text, in pieces."""
    chunks = (
        {
            "model": "m",
            "choices": [{"delta": {"content": text[start : start + 500]}}],
            "usage": {"completion_tokens": 1},
        }
        for start in range(0, len(text), 500)
    )
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    page.route("**/v1/chat/completions", lambda route: route.fulfill(body=body))


def test_markdown_code_and_tables(page, agent):
    code = 'def less(a, b):\n    return a < b  # "&amp;"'
    reply_with(
        page, f"**Bold** and `a<b`\n\n```python\n{code}\n```\n\n| x | y |\n|--|--:|\n| 1 | 2 |"
    )
    page.context.grant_permissions(["clipboard-read"])
    page.goto(f"http://{agent.address}/")
    reply = say(page, "Hi")
    expect(page.get_by_role("button", name="Regenerate")).to_be_visible()
    expect(reply.locator("strong")).to_have_text("Bold")
    expect(reply.locator("p code")).to_have_text("a<b")
    expect(reply.locator(".token-keyword")).to_have_text(["def", "return"])
    expect(reply.locator("td")).to_have_text(["1", "2"])
    reply.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == code


HOSTILE = [
    "<script>document.title = 1</script>",
    "a <code><img src=/seen onerror=document.title=1></code> <svg onload=document.title=1>",
    '<iframe src="/seen"></iframe><style>@import "/seen"</style><base href="/seen">',
    '<meta http-equiv="refresh" content="0;/seen"><form id=prompt><input name=x></form>',
    "![secret](/seen?chat) ![a][b]\n\n[b]: /seen",
    "[a](javascript:document.title=1) [b](jav&#x61;script:1) <javascript:1> [c](data:text/html,1)",
    '[a](/seen "x\\" onmouseover=\\"1") ![" onerror="1](/seen)',
    '```"><img src=/seen>\n<img src=/seen>\n```\n```constructor\na\n```\n```extend\na\n```',
    ">" * 20_000 + " deep",
]


def test_hostile_markdown_runs_and_loads_nothing_even_without_the_policy(page, agent):
    page = page.context.browser.new_context(bypass_csp=True).new_page()
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: "seen" in request.url and problems.append(request.url))
    page.goto(f"http://{agent.address}/")
    for count, text in enumerate(HOSTILE, 1):
        reply_with(page, text)
        expect(say(page, text)).not_to_be_empty()
        expect(page.get_by_role("button", name="Regenerate")).to_have_count(count)
    page.reload()
    replies = page.locator(".content")
    expect(replies.first).to_have_text(HOSTILE[0])
    nodes = replies.locator("*").evaluate_all(
        "nodes => nodes.map(node => [node.localName, ...node.getAttributeNames()])"
    )
    assert {tag for tag, *_ in nodes} <= {
        "p",
        "a",
        "div",
        "span",
        "button",
        "pre",
        "code",
        "blockquote",
    }
    assert {name for _, *names in nodes for name in names} <= {"class", "type"}
    assert (page.title(), problems) == ("chaski", [])


def test_chats_are_kept_edited_exported_and_deleted(page, scripted, scripted_model):
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"http://{scripted.address}/")

    def press(name):
        page.get_by_role("button", name=name, exact=True).last.click()

    page.get_by_label("Max tokens").fill("2")
    expect(say(page, "[count]")).to_have_text("one two")
    expect(page.get_by_role("button", name="Regenerate")).to_be_visible()
    page.reload()
    expect(page.locator(".content")).to_have_text("one two")
    expect(page.get_by_label("Max tokens")).to_have_value("2")

    page.get_by_label("Max tokens").fill("")
    press("Regenerate")
    expect(page.locator(".content")).to_contain_text("three report")
    page.locator(".user").get_by_role("button", name="Edit").click()
    page.get_by_label("Edited message").fill("[think]")
    press("Save and resend")
    expect(page.locator(".content")).to_have_text("Yes.")
    expect(page.locator(".reasoning")).to_be_hidden()
    page.get_by_text("Reasoning").click()
    expect(page.locator(".reasoning")).to_be_visible()

    press("Delete")
    expect(page.locator("article")).to_have_count(1)
    with page.expect_download() as export:
        press("Export")
    (reply,) = run_json("generate", scripted_model, "--input-file", export.value.path())
    assert reply["text"].endswith("Yes.")

    press("New chat")
    expect(say(page, "[markup]")).to_have_text(MARKUP)
    expect(page.locator("#list li > button")).to_have_text(["[markup]", "[think]"])
    press("Delete chat")
    press("[think]")
    expect(page.locator(".user .text")).to_have_text("[think]")
    expect(page.locator("#list li")).to_have_count(1)


def test_two_tabs_on_one_chat_lose_nothing(page, agent):
    context = page.context.browser.new_context()
    first, second = context.new_page(), context.new_page()
    first.goto(f"http://{agent.address}/")
    say(first, "Hi")
    expect(first.locator("#list li")).to_have_count(1)
    second.goto(first.url)
    for tab in (first, second):
        say(tab, "More")
        expect(tab.get_by_role("button", name="Regenerate")).to_have_count(2)
    expect(first.locator("#list li")).to_have_count(2)


def test_a_tool_call_is_shown_and_answered(page, agent):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
    page.goto(f"http://{agent.address}/")
    page.get_by_label("Tools").fill(json.dumps(tools))
    say(page, "Weather?")
    expect(page.locator(".calls")).to_contain_text(re.compile('Calls weather.*"Lima"'))
    page.get_by_label("Result of weather").fill("sun")
    page.get_by_role("button", name="Return results").click()
    expect(page.locator(".content").last).to_have_text(ANSWER)


def test_the_chosen_model_is_asked_and_remembered(page, scripted_model):
    with Server(scripted_model, "--served-model-name", "other") as server:
        page.goto(f"http://{server.address}/")
        page.get_by_label("Model").select_option("other")
        page.reload()
        expect(page.get_by_label("Model")).to_have_value("other")
        with page.expect_request("**/v1/chat/completions") as asked:
            say(page, "[count]")
        assert asked.value.post_data_json["model"] == "other"


def test_an_adapter_can_be_chosen_and_an_embedding_model_cannot(page, example_files):
    flags = ("--lora-modules", f"sql={example_files}/sql", "-c", 64)
    flags += ("--embedding-model", f"e={example_files}/embedder")
    with Server(example_files / "MODEL", *flags) as server:
        page.goto(f"http://{server.address}/")
        expect(page.locator("#model option")).to_have_text(["m", "sql"])
        page.get_by_label("Model").select_option("sql")
        with page.expect_response("**/v1/chat/completions") as answered:
            say(page, "Hi")
        assert (answered.value.status, answered.value.request.post_data_json["model"]) == (
            200,
            "sql",
        )
