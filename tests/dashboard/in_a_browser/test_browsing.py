"""Every page in Chromium: its address is its state, and nothing on it is cut."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from dashboard.experiments.featurelens.figures.comparison import RATIOS
from dashboard.navigation import all_pages
from store.disk.runs import Run
from store.disk.writer import writing
from store.query.reader import Reader
from tests.browser import CHROMIUM, comes_to_show, faults_of_layout, press, screen, settle
from tests.dashboard.made_up import STRONG, feature_claim, run_with
from tests.stores import edit_rows, make_run

pytestmark = [pytest.mark.browser, pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")]

ADDRESSES = {name: f"{name}?run=tiny" for name in all_pages()} | {
    "overview": "./?run=tiny",
    "a feature": "features?run=tiny&{feature}",
    "claim": "claim?run=tiny&{claim}",
    "a concept's detection": "concepts?run=tiny&view=Detection",
    "the protocol": "concepts?run=tiny&view=FeatureLens's protocol",
    "a circuit": "pairs?run=tiny&circuit=pairs",
    "workbench": "workbench?run=tiny&prompt=The cat sat on the",
    "sql": "sql?run=tiny&q=FROM tasks",
    "source checks": "runs?run=featurelens&view=Source checks",
}
FORMS = {f"the form of {name}": ADDRESSES[name] for name in ("tests", "pairs", "steering", "swaps")}
FORM_SWITCH = '[class*="st-key-form"] [data-testid="stCheckbox"]'
VIEW_SWITCH = '[class*="st-key-view"] [data-testid="stRadio"]'
CONTROLS = ", ".join(
    f'[data-testid="stMain"] {kind}:not({FORM_SWITCH}):not({VIEW_SWITCH}):visible'
    for kind in (
        *(
            f'[data-testid="st{name}"]'
            for name in ["Selectbox", "Radio", "Checkbox", "TextInput", "TextArea", "NumberInput"]
        ),
        '[data-testid="stMultiSelect"]',
        '[data-testid="stButtonGroup"]',
        ".twinlens:has(th button, .grid)",
    )
)


def change(page, control):
    """Give a control another value. False if it has no other."""
    kind = control.get_attribute("data-testid")
    if kind in ("stSelectbox", "stMultiSelect"):
        # A list closes if the page scrolls while it is open.
        control.evaluate("each => each.scrollIntoView({block: 'center'})")
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        control.get_by_role("combobox").click()
        expect(page.get_by_role("option").first).to_be_visible()
        others = page.locator('[role="option"]:not([aria-selected="true"])')
        if found := others.count():
            others.last.click()
        if kind == "stMultiSelect" or not found:
            page.keyboard.press("Escape")
        return bool(found)
    if kind in ("stTextInput", "stTextArea", "stNumberInput"):
        box = control.locator("input, textarea")
        value = box.input_value()
        if kind == "stNumberInput":
            box.fill("2" if float(value) == 1 else "1")
        else:
            box.fill(f"{value} " if value else "2")
        box.blur()
        return True
    inner = {
        "stRadio": "label:has(input:not(:checked))",
        "stCheckbox": "label",
        "stButtonGroup": 'button:not([aria-checked="true"], [aria-pressed="true"])',
        None: "th button, td:not(.chosen) > button[title][data-send]",
    }[kind]
    control.evaluate("each => each.querySelector('details')?.setAttribute('open', '')")
    control.locator(inner).first.click()
    return True


@pytest.mark.parametrize("name", ADDRESSES | FORMS)
def test_nothing_is_cut_and_each_control_is_in_the_address_that_back_and_forward_restore(opened, name):
    page = opened((ADDRESSES | FORMS)[name])
    if name in FORMS:
        page.locator(FORM_SWITCH).locator("label").click()
        page.wait_for_url("**form=true")
        settle(page)
    assert faults_of_layout(page) == []
    assert faults_of_layout(opened(page.url, other=True)) == [], "in the dark theme"
    place, earlier = 0, None
    while place < page.locator(CONTROLS).count():
        before = page.url, screen(page)
        if change(page, page.locator(CONTROLS).nth(place)):
            page.wait_for_url(lambda now, then=before[0]: now != then)
            settle(page)
            earlier = before
        place += 1
    address, shown = page.url, screen(page)
    assert len(parse_qs(urlsplit(address).query)["run"]) == 1 and "The address gives" not in shown
    comes_to_show(opened(address, other=True) if earlier else page.context.pages[1], shown)

    if earlier:
        page.go_back()
        comes_to_show(page, earlier[1])
        page.go_forward()
        comes_to_show(page, shown)
    heading = page.locator("h1").inner_text()
    feature = re.fullmatch(r"Feature (\d+) of layer (\d+)", heading)
    to_itself = f":not([href$='layer={feature[2]}&feature={feature[1]}'])" if feature else ""
    links = page.locator(f".twinlens a[href^=features]{to_itself}:visible, .twinlens a[href^=claim]:visible")
    (
        links.first
        if links.count()
        else page.get_by_role("link", name="Can I " + ("steer" if name == "sql" else "query"))
    ).click()
    expect(page.locator("h1")).not_to_have_text(heading)
    settle(page)
    elsewhere = screen(page)
    assert len(page.context.pages) == 2
    page.go_back()
    comes_to_show(page, shown)
    assert page.url == address
    page.go_forward()
    comes_to_show(page, elsewhere)


def test_a_tab_is_in_the_address_and_a_claim_opens_as_a_filled_form(opened):
    page = opened(ADDRESSES["claim"])
    shown = screen(page)
    change(page, page.locator(VIEW_SWITCH))
    page.wait_for_url("**&view=Python")
    expect(page.get_by_test_id("stCode")).to_contain_text("session.test(tasks")
    page.go_back()
    comes_to_show(page, shown)
    page.get_by_role("link", name="Change it and ask again").click()
    expect(page.get_by_role("textbox", name="Tasks")).to_have_value(re.compile('"prompt","target"'))
    settle(page)
    comes_to_show(opened(page.url, other=True), screen(page))


def test_another_run_is_chosen_in_the_address_too(opened):
    page = opened("concepts?run=tiny&view=Detection&concept=german")
    shown = screen(page)
    page.get_by_test_id("stSidebar").get_by_role("combobox").click()
    page.get_by_role("option", name="featurelens").click()
    page.wait_for_url("**/concepts?run=featurelens&view=Detection")
    settle(page)
    comes_to_show(opened(page.url, other=True), screen(page))
    page.go_back()
    comes_to_show(page, shown)


def test_a_recomputed_value_goes_with_its_row(opened):
    page = opened("concepts?run=tiny&view=FeatureLens's protocol")
    page.get_by_role("button", name="Recompute").first.click()
    expect(page.get_by_text("Recomputed task")).to_be_visible()
    settle(page)
    change(page, page.get_by_test_id("stSelectbox").filter(has_text="Edit"))
    expect(page.get_by_text("Recomputed task")).to_have_count(0)


def test_two_tabs_do_not_overwrite_each_others_label(opened):
    pages = [opened("features?run=tiny&layer=0&feature=63", other) for other in (False, True)]
    for page, text in zip(pages, ("<i>first</i> **one**", "second"), strict=True):
        page.get_by_role("button", name="Label or note").click()
        page.get_by_role("textbox", name="Label").fill(text)
        page.get_by_role("button", name="Save the label").click()
        expect(page.locator(".said b")).to_have_text("<i>first</i> **one**")
    expect(page.get_by_text("has meanwhile been changed")).to_be_visible()
    page.get_by_role("button", name="Save the label").click()
    expect(page.locator(".said b")).to_have_text("second")


def test_the_chosen_cell_of_the_map_is_marked_and_is_chosen_again_after_back(opened):
    page = opened("pairs?run=tiny")
    cells = page.locator('[class*="st-key-cell-chart"] .role-mark path')

    def shows(layer):
        page.wait_for_url(f"**cell_block={layer}&cell_part=last")
        framed = cells.and_(page.locator("[stroke]"))
        expect(framed.and_(page.locator(f'[aria-label*="Layer: {layer}; Tokens: last"]'))).to_have_count(1)
        expect(framed).to_have_count(1)  # for a moment, the old chart stands beside the one that replaces it
        settle(page)

    def click(layer):
        cells.and_(page.locator(f'[aria-label*="Layer: {layer}; Tokens: last"]')).click()
        shows(layer)

    click(1)
    click(2)
    page.go_back()
    shows(1)
    click(2)


def test_a_task_and_a_concept_go_along_to_the_pages_that_have_them_too(opened, store):
    task = Reader(store, "tiny").query("SELECT max(task) FROM shortlists").item()
    for address, label, choice, titles in (
        ("concordance?run=tiny&view=One task", "Task", task, ("Cross-target profiles", "Interventions")),
        ("concordance?run=tiny&view=One concept", "Concept", "german", ()),
    ):
        page = opened(address)
        box = page.get_by_role("combobox", name=label)
        box.click()
        page.get_by_role("option", name=choice, exact=True).click()
        page.wait_for_url(f"**={choice}")
        for title in titles:
            settle(page)
            page.get_by_role("link", name=title, exact=True).click()
            expect(page.locator("h1")).to_have_text(title)
            settle(page)
            expect(box).to_have_value(choice)
    settle(page)
    page.get_by_role("link", name="Concepts", exact=True).click()
    page.wait_for_url("**/concepts?run=tiny&concept=german")


def test_an_open_page_follows_a_finished_run_that_is_run_again(opened, store):
    make_run(store, {"causal": {"effects": edit_rows(-1.0)}}, "again")
    page = opened("sql?run=again&q=SELECT 100 - count(*) AS n FROM effects")
    sidebar, count = page.get_by_test_id("stSidebar"), page.locator(".st-key-markup-rows td")
    expect(count).to_have_text("99")
    assert "stages done" not in sidebar.inner_text() and "Show new results" not in sidebar.inner_text()
    with writing(run := Run(store, "again")) as writer:
        writer.set_manifest(run.manifest().model_copy(update={"stages": {"causal": 1, "dose": 1}}))
        expect(sidebar).to_contain_text("1 of 2 stages done")
        writer.add("1" * 24, "dose", {"effects": edit_rows(-2.0, experiment="dose")})
    expect(sidebar).not_to_contain_text("stages done")
    expect(count).to_have_text("99")
    press(page, "Show new results")
    expect(count).to_have_text("98")
    expect(sidebar).not_to_contain_text("Show new results")


def test_the_check_of_a_layout_sees_a_cut_number_and_an_overlap(opened):
    page = opened("concepts?run=tiny&view=Detection")
    page.evaluate("""() => {
        document.querySelector('.twinlens details').open = true;
        const labels = document.querySelectorAll('svg.marks .role-axis-label text');
        labels[1].setAttribute('transform', labels[0].getAttribute('transform'));
        [...labels].findLast(each => /^[0-9.]+$/.test(each.textContent)).setAttribute('transform', 'translate(5000)');
        const cell = document.querySelector('td.real');
        cell.style.cssText = 'display: block; width: 4px; padding: 0; overflow: hidden';
    }""")
    assert sorted(fault[:6] for fault in faults_of_layout(page)) == ["cut in", "cut la", "overla"]


def test_two_runs_that_differ_are_compared_from_either_side(opened, store):
    for name, auroc, effects in (("before", 0.9, STRONG), ("after", 0.6, [effect / 5 for effect in STRONG])):
        score = {
            "concept": "c",
            "layer": 1,
            "dictionary": "d",
            "feature": 7,
            "train_auroc": 0.9,
            "test_auroc": auroc,
        }
        run_with(store, {"feature_scores": [score]}, feature_claim("plural", effects), name=name)
    page = opened("compare?run=before&other=after")
    expect(page.get_by_text("0.90 in before, and 0.60 in after")).to_be_visible()
    expect(page.get_by_text("-2.25 nats (robust, supports) in before, and -0.450 nats")).to_be_in_viewport()
    assert faults_of_layout(page) == [] and page.locator("svg.marks").count() == 2
    shown = screen(page)
    expect(
        opened("compare?run=after&other=before", other=True).get_by_text("0.60 in after, and 0.90")
    ).to_be_visible()
    page.get_by_role("combobox", name="Compare with").click()
    page.get_by_role("option", name="bare", exact=True).click()
    expect(page.get_by_text("0.60 in after")).to_have_count(0)
    settle(page)
    page.go_back()
    comes_to_show(page, shown)


def test_a_run_is_compared_with_an_imported_study(opened, store):
    page = opened("compare?run=tiny&other=featurelens")
    rows = Reader(store, "tiny", beside="featurelens").query(RATIOS.sql, {"run": "tiny"})
    assert set(rows["run"]) == {"tiny", "featurelens"}
    expect(page.get_by_text(RATIOS.says(rows))).to_be_visible()
    expect(page.locator("svg.marks").get_by_text("featurelens").first).to_be_attached()
    assert faults_of_layout(page) == []
    page.get_by_text("Settings", exact=True).click()
    expect(page.get_by_text("recorded facts and settings differ")).to_be_in_viewport()
