import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from scripted_model import MARKUP, write_scripted_model
from serving import Server

expect.set_options(timeout=20_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page()
        browser.close()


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
    expect(page.locator(".user")).to_have_text("<b>[markup]")
    expect(page.locator("#messages img, #messages b")).to_have_count(0)
    expect(send).to_be_visible()

    expect(say(page, "[loop]")).to_contain_text("and on and on")
    expect(page.locator("#queue")).to_contain_text("1 running")
    expect(page.locator("#speed b")).to_have_text(re.compile("^[1-9]"))
    page.get_by_role("button", name="Stop").click()
    scripted.await_metric("num_requests_running", 0)

    page.get_by_role("button", name="New chat").click()
    page.get_by_label("Most tokens").fill("2")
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
