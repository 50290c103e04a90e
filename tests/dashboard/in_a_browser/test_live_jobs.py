"""Asking for live jobs in Chromium: a job has what was typed, and its result follows its inputs."""

import json
from contextlib import contextmanager
from urllib.parse import parse_qs, parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from dashboard.components.live import OUTDATED
from store.disk.runs import Run
from store.jobs.queue import Queue
from tests.browser import (
    CHROMIUM,
    comes_to_show,
    press,
    screen,
    settle,
)

pytestmark = [pytest.mark.browser, pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")]

BENCH = "workbench?run=tiny&prompt=The cat sat on the&target=%20mat&n_controls=2&token=4&"
ACTIONS = {
    "Inject": (BENCH + "{feature}", "Target", " dog"),
    "Test": (
        "tests?run=tiny&layer=0&features=5&n_controls=2&tasks=prompt,target%0AThe cat,%20sat",
        "Features",
        "6",
    ),
    "Patch": (
        "pairs?run=tiny&form=true&prompt=The cat sat&counterfactual=The dog sat&target=%20on",
        "Counterfactual",
        "The cat ran",
    ),
    "Steer": (
        "steering?run=tiny&layer=0&features=5&prompt=The cat&max_tokens=4&n_controls=1",
        "Prompt",
        "A dog",
    ),
    "Swap": ("lens_explorer?run=tiny&swap_to=dog", "for", "cat"),
}


@contextmanager
def new_tab(tabs, address, prepare=lambda page: None):
    page = tabs[0].context.new_page()
    try:
        prepare(page)
        page.goto(address)
        settle(page)
        yield page
    finally:
        page.close()


@contextmanager
def stopped(worker, store):
    """Jobs stay open meanwhile. The worker is not stopped while it holds the queue's lock."""
    with Queue(store)._lock():
        worker.suspend()
    try:
        yield
    finally:
        worker.resume()


def made_from(page):
    return page.locator(".st-key-markup-inputs").last


def job_in(page, store):
    [job] = parse_qs(urlsplit(page.url).query)["job"]
    return Queue(store).get(Run(store, "tiny"), job)


@pytest.mark.parametrize("button", ACTIONS)
def test_a_page_is_asked_twice_and_each_result_keeps_its_own_inputs(opened, button):
    address, label, text = ACTIONS[button]
    page = opened(address)
    press(page, button)
    expect(made_from(page)).to_be_visible()
    settle(page)
    box = page.get_by_role("textbox", name=label).first
    first, inputs, typed = page.url, made_from(page).inner_text(), box.input_value()
    assert OUTDATED not in screen(page) and "The job failed" not in screen(page)

    box.fill(text)
    box.blur()
    expect(page.get_by_text(OUTDATED)).to_be_visible()
    page.wait_for_url(lambda now: now != first)
    settle(page)
    assert made_from(page).inner_text() == inputs

    press(page, button)
    expect(made_from(page)).not_to_have_text(inputs, use_inner_text=True)
    settle(page)
    second = screen(page)
    assert text in made_from(page).inner_text() and OUTDATED not in second and "The job failed" not in second
    comes_to_show(opened(page.url, other=True), second)

    page.go_back()
    expect(page.get_by_text(OUTDATED)).to_be_visible()
    page.go_back()
    expect(box).to_have_value(typed)
    expect(page.get_by_text(OUTDATED)).to_have_count(0)
    assert page.url == first and made_from(page).inner_text() == inputs


def test_the_page_scrolls_to_a_result_that_would_land_below_the_fold(opened):
    page = opened(BENCH + "greedy_text=false&amount=7&{feature}")
    press(page, "Inject")
    expect(page.get_by_role("heading", name="Edits against random directions")).to_be_in_viewport()
    settle(page)
    expect(page.locator("svg.marks").last).to_be_in_viewport(ratio=0.9)
    page.locator("h1").scroll_into_view_if_needed()
    expect(page.locator("svg.marks").last).not_to_be_in_viewport(ratio=0.9)


def test_a_new_prompt_is_edited_at_its_marked_token(opened, tabs, store):
    page = opened(BENCH.replace("token=4", "token=1") + "greedy_text=false&{feature}")
    press(page, "Inject")
    expect(made_from(page)).to_contain_text("position 1")
    page.get_by_role("textbox", name="Prompt").fill("a dog ran to the cat")
    press(page, "Read the prompt")
    expect(page.get_by_text(OUTDATED)).to_be_visible()
    settle(page)
    marked = int(page.locator('[class*="st-key-token"] [aria-checked="true"]').inner_text().split()[0])
    press(page, "Inject")
    expect(made_from(page)).to_contain_text("a dog ran to the cat")
    settle(page)
    assert job_in(page, store).request.position == marked != 1
    with new_tab(tabs, page.url) as copy:
        comes_to_show(copy, screen(page))


def test_a_cancelled_job_is_run_when_it_is_asked_again(opened, worker, store):
    page = opened(BENCH + "amount=3&{feature}")
    with stopped(worker, store):
        press(page, "Inject")
        press(page, "Cancel")
        expect(page.get_by_text("The job was cancelled")).to_be_visible()
        press(page, "Inject")
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        expect(page.get_by_text("The job was cancelled")).to_have_count(0)
    expect(page.get_by_role("heading", name="Greedy text before and after")).to_be_visible()
    assert job_in(page, store).state == "done"


class SlowLine:
    """Holds back what the server sends to a tab, until it is told to deliver."""

    def __init__(self):
        self.held = None

    def connect(self, page):
        def route(tab):
            self.tab = tab
            tab.connect_to_server().on_message(
                lambda message: tab.send(message) if self.held is None else self.held.append(message)
            )

        page.route_web_socket("**/_stcore/stream", route)

    def wait_for(self, page, text):
        """Until the server has sent a message with this text. Returns how many it has sent up to that one."""
        for _ in range(3000):
            if places := [n for n, message in enumerate(self.held) if text.encode() in message]:
                return places[0] + 1
            page.wait_for_timeout(30)
        pytest.fail(f"The server never sent {text}.")

    def deliver(self, count=None):
        """The first so many messages or, by default, all from now on."""
        while self.held and count != 0:
            self.tab.send(self.held.pop(0))
            count = count and count - 1
        self.held = None if count is None else self.held


def test_fields_that_are_typed_while_the_page_lags_behind_are_all_kept_and_used(tabs, url, store):
    pair = {"prompt": "The dog ran", "counterfactual": "The cat ran", "target": " in", "foil": " on"}
    line = SlowLine()
    earlier = "prompt=a&counterfactual=b&target=c&foil=d"
    with new_tab(tabs, f"{url}/pairs?run=tiny&form=true&{earlier}", line.connect) as page:
        line.held, last = [], None
        page.get_by_role("textbox", name="Prompt").select_text()
        for key, text in pair.items():
            page.keyboard.type(text)
            page.keyboard.press("Tab")
            if last:  # only now does the tab get the drawing that followed the field before
                line.deliver(line.wait_for(page, last))
                page.wait_for_url(lambda now, last=last: last in now)
            last = urlencode({key: text})
        press(page, "Patch")
        line.deliver()
        expect(made_from(page)).to_be_visible()
        settle(page)
        assert json.loads(job_in(page, store).request.tasks.data) == [pair]
        assert [box.input_value() for box in page.get_by_role("textbox").all()] == list(pair.values())
        assert pair.items() <= dict(parse_qsl(urlsplit(page.url).query)).items()
        assert OUTDATED not in screen(page)


def test_what_is_typed_and_clicked_while_a_prompt_is_being_read_is_kept(opened, worker, store):
    page = opened(BENCH + "greedy_text=false&{feature}")
    target = page.get_by_role("textbox", name="Target", exact=True)
    with stopped(worker, store):
        page.get_by_role("textbox", name="Prompt").fill("two dogs sat in the")
        press(page, "Inject")
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        target.fill(" pa")
    expect(made_from(page)).to_contain_text("two dogs sat in the")
    settle(page)
    page.keyboard.type("rk")
    expect(target).to_have_value(" park")


def test_a_text_that_is_typed_just_before_a_click_is_the_one_that_is_used(opened):
    page = opened(BENCH + "{feature}")
    page.get_by_role("textbox", name="Target", exact=True).fill(" cat")
    press(page, "Inject")
    expect(made_from(page)).to_contain_text("targets “ cat”")
