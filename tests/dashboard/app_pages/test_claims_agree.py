"""Every claim of two whole runs has one grade, verdict, effect and interval, wherever it is shown."""

import re
import shutil
from html import escape
from urllib.parse import parse_qsl

import pytest

import twinlens
from compute.published.shipped import install_demo
from dashboard.experiments.concepts.figures.feature_effects import EVERY_EFFECT, with_table_texts
from dashboard.figures.claims import BY_TASK
from dashboard.report import report
from store.disk.runs import Run
from store.findings.claims import BEST_FIRST, GRADES, claim_says, details, title
from store.findings.summary import findings
from store.query.reader import Reader
from tests.studies import TASKS
from twinlens.closing import MOST_LISTED, closing_lines, full_text

NUMBER = r"[-+]\d[\d.]*(?:e[-+]\d+)?"
OTHER_WORDS = (
    "above controls|above chance|survives|undecided|not yet graded|no better than chance|one null of two|"
    "suggestive|modest"
)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    install_demo(root := tmp_path_factory.mktemp("demo"))
    return Run(root, "demo")


@pytest.fixture(scope="module")
def tiny(full_store, tmp_path_factory):
    """With one live claim beside the study's."""
    root = shutil.copytree(full_store, tmp_path_factory.mktemp("agree") / "store")
    twinlens.load("tiny", root).test([task[:2] for task in TASKS], concept="german", controls=19)
    return Run(root, "tiny")


@pytest.fixture(params=["demo", "tiny"])
def run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def reader(run):
    return Reader(run.root, run.name)


@pytest.fixture
def stored(reader):
    """The rows of the view `claims`, which all else must agree with."""
    rows = reader.records(f"FROM claims {BEST_FIRST}")
    assert len({row["source"] for row in rows}) >= 7 and len({row["claim"] for row in rows}) == len(rows)
    return rows


def assert_numbers(text, *values):
    """The signed numbers in a text are these, to three digits. An interval's two ends differ."""
    shown = re.findall(NUMBER, text)
    assert list(map(float, shown)) == pytest.approx([each for each in values if each is not None], rel=5e-3)
    assert len(shown) < 2 or shown[-1] != shown[-2]


def assert_cells(claim, effect, interval, grade):
    assert_numbers(f"{effect} {interval}", claim["mean_effect"], claim["ci_low"], claim["ci_high"])
    assert grade == ", ".join(filter(None, (claim["grade"], claim["verdict"])))


def assert_sentence(claim, text):
    effect = re.search(rf" by {NUMBER}( nats)? \([^)]*\)", text)
    assert_numbers(effect[0] if effect else "", claim["mean_effect"], claim["ci_low"], claim["ci_high"])
    assert re.findall(r"Grade: (\w+)", text) == [claim["grade"]]
    assert re.findall(r"It (supports|opposes) ", text) == list(filter(None, [claim["verdict"]]))


def test_the_views_agree(reader, stored):
    shared = "claim, mean_effect, ci_low, ci_high, grade, verdict"
    sources = {
        "test_verdicts": ["test"],
        "patch_grades": ["pairs"],
        "verdicts": ["concept", "baseline", "screen", "lens"],
    }
    for view, listed in sources.items():
        selected = reader.query(f"SELECT {shared} FROM {view} ORDER BY claim")
        sql = f"SELECT {shared} FROM claims WHERE list_contains(?, source) AND NOT live ORDER BY claim"
        assert len(selected) and selected.equals(reader.query(sql, [listed]))
    sql = """
    SELECT claim, grade, avg(effect) AS mean FROM (
        SELECT claim, grade, avg(effect) AS effect FROM feature_effects
        JOIN (FROM claim_tasks UNION ALL BY NAME FROM live_claim_tasks) USING (claim, task)
        GROUP BY claim, grade, counts_as
    ) GROUP BY ALL"""
    effects = {claim: (grade, pytest.approx(mean)) for claim, grade, mean in reader.query(sql).rows()}
    for claim in stored:
        assert claim["grade"] in GRADES
        if claim["feature"] is not None and claim["n_active"]:
            assert effects[claim["claim"]] == (claim["grade"], claim["mean_effect"])


def test_the_overview_and_the_pages_that_it_links_to_agree(open_page, run, reader, stored):
    overview = open_page(run.root, "overview", run=run.name)
    by_link = {line["title"]: line for line in overview.tables[0].to_dict("records")}
    lines = [by_link.pop(f"claim?run={run.name}&id={claim['claim']}") for claim in stored]
    assert not by_link
    for claim, line in zip(stored, lines, strict=True):
        assert_numbers(line["effect"], claim["mean_effect"])
        assert line["grade"] == claim["grade"] + (", opposes" if claim["verdict"] == "opposes" else "")
        rows = Reader(run.root, run.name, claim["job"]).query(BY_TASK.sql, {"claim": claim["claim"]})
        assert_sentence(claim, BY_TASK.says(rows))
    one_of_each_kind = {(claim["source"], claim["live"]): n for n, claim in enumerate(stored)}
    for n in one_of_each_kind.values():
        page, _, address = lines[n]["title"].partition("?")
        app, claim = open_page(run.root, page, **dict(parse_qsl(address))), stored[n]
        facts = dict(re.findall(r'<div class="faint">([^<]*)</div><b>([^<]*)</b>', "".join(app.markup)))
        assert_cells(claim, facts["Effect"], facts.get("95% interval", ""), facts["Grade"])
        assert_numbers(re.search(rf" by {NUMBER}", app.text)[0].rstrip("."), claim["mean_effect"])
        assert re.findall(r"Grade: (\w+)", app.text) == [claim["grade"]]
        assert not re.search(OTHER_WORDS, app.text)
    assert not re.search(OTHER_WORDS, overview.text)


def test_each_features_page_agrees(reader, stored):
    about_one = [claim for claim in stored if claim["feature"] is not None and claim["n_active"]]
    for layer, feature in {(claim["layer"], claim["feature"]) for claim in about_one}:
        rows = with_table_texts(reader.query(EVERY_EFFECT.sql, {"layer": layer, "feature": feature}))
        for claim in (each for each in about_one if (each["layer"], each["feature"]) == (layer, feature)):
            [line] = rows.filter(claim=claim["claim"]).to_dicts()
            assert_cells(claim | {"ci_low": None, "ci_high": None}, line["mean"], "", line["graded"])


def test_the_terminal_and_the_report_agree(run, reader, stored, monkeypatch):
    monkeypatch.setattr("dashboard.report.image", lambda *_: b"")
    for claim, line in zip(stored[:MOST_LISTED], closing_lines(run, "done")[2:], strict=False):
        assert_cells(claim, *re.split(r"  +", line)[-3:])
    terminal, page = "\n".join(full_text(run)), report(run)
    for claim, row in zip(stored, details(reader), strict=True):
        anchor = f"claim-{claim['claim']}"
        [line] = (each for each in page.split("<tr>") if f'href="#{anchor}"' in each)
        assert_cells(claim, *re.findall(r'<td class="text (?:effect|interval|grade)".*?>([^<>]*)</td>', line))
        assert f'id="{anchor}"' in page
        assert_sentence(claim, sentence := claim_says(row))
        assert f"- {title(row)}. {sentence}" in terminal and escape(f"{title(row)}. {sentence}") in page
    assert page.count("We studied ") == len(stored)
    assert terminal.count("Grade: ") == len(stored)
    for text in (terminal, page):
        assert not re.search(OTHER_WORDS, text) and not re.search(
            r"(?<![\d.+-])([-+]?\d+\.\d+) to \1(?!\d)", text
        )
        assert (
            "the rank correlation of held-out AUROC" in text
            or reader.query("FROM dictionary_effects").is_empty()
        )


def test_the_summary_gives_a_circuits_size_a_swaps_controls_and_a_sweeps_layers(demo):
    install_demo(demo.root, "demo-1.7b")
    small, large = (" ".join(findings(Reader(demo.root, name))[:6]) for name in ("demo", "demo-1.7b"))
    assert "a circuit for “agreement” (707 of 70,651 edges recover 85%)" in small
    items = Reader(demo.root, "demo").records(
        "FROM claim_edits JOIN claims USING (claim) JOIN swap_items ON (swap, item) = (name, task) WHERE name = 'named'"
    )
    median = sorted(items, key=lambda item: item["effect"])[len(items) // 2 - 1]
    assert median["effect"] > 0
    example = "(such as {intermediate} → {swap_to}) shifts the odds towards the new answer ({answer} → {swap_answer})"
    assert f"{example.format(**median)} on “named” (+1.92 nats; other words +1." in small
    assert (
        "the probe “sentiment” at layers 14 to 23 for “sentiment by layer” (the best 10 of 24 swept were graded)"
        in large
    )
    assert "ablating any of the 10 lens directions (each on 1 task, too few to be robust)" in large


def test_the_headline_features_page_lists_its_headline_effect(open_page, demo):
    app = open_page(demo.root, "features", layer=4, feature=1498)
    [effects] = [table for table in app.tables if "graded" in table]
    assert "-8.49" in list(app.tables[0]["effect"]) and "-8.49 nats" in list(effects["mean"])
    assert {"Test", "Pairs", "Screen"} <= {name.split(":")[0] for name in effects["experiment"]}
