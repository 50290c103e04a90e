"""The pages that read the model's own continuation, and that show a feature's lens words."""

import shutil

import pytest
import torch

from dashboard.components import live
from store.query.reader import Reader
from tests.dashboard.working import worker_on

pytestmark = pytest.mark.slow


@pytest.fixture
def store(both_store, tmp_path):
    store = shutil.copytree(both_store, tmp_path / "store")
    with worker_on(store):
        yield store


def test_the_explorer_reads_and_marks_what_the_model_writes(open_page, store, tiny_model):
    app = open_page(store, "lens_explorer", item_set="sums", item="b", generate=3)
    app.click("Read what the model writes")
    ids = (
        Reader(store)
        .query("SELECT token_ids FROM lens_prompts WHERE (item, variant) = ('b', 'space')")
        .item()
    )
    expected = tiny_model().hf.generate(torch.tensor([list(ids)]), max_new_tokens=3, do_sample=False)
    job = Reader(store, "tiny", app.query_params["job"])
    assert job.query("SELECT token_ids FROM lens_prompts").item().to_list() == expected[0].tolist()
    linked = open_page(store, "lens_explorer", **app.query_params)
    [grid] = [html for html in linked.markup if 'class="grid"' in html]
    assert grid.count("</span>\n»") == 3 and f"From position {len(ids)} on" in linked.text
    assert live.OUTDATED not in linked.text and "The address" not in linked.text
    linked.number_input("generate").set_value(4).run()
    assert live.OUTDATED in linked.text
    assert "the model wrote" not in linked.click("The stored read").text


def test_the_workbench_edits_no_generated_token(open_page, store):
    app = open_page(store, "workbench", prompt="The cat sat", generate=2, read_with="chained").click(
        "Read through the lens"
    )
    assert "the model wrote" in app.text and live.OUTDATED not in app.text
    assert app.selectbox("lens").options == ["chained", "Logit lens"]
    for later, is_disabled in [(0, False), (1, True)]:
        app.selectbox("cell_position").set_value(
            len(app.selectbox("cell_position").options) - 3 + later
        ).run()
        assert [b.disabled for b in app.button if "the direction of" in b.label] == [is_disabled] * 2


def test_features_with_claims_have_stored_words_and_another_gets_them_live(open_page, store):
    reader = Reader(store, "tiny")
    claimed = reader.query("SELECT DISTINCT layer, feature FROM claims WHERE feature IS NOT NULL").rows()
    stored = reader.query("SELECT layer, feature FROM feature_words WHERE lens = 'own'").rows()
    assert reader.query("FROM claims WHERE source = 'screen'").height
    assert set(claimed) <= set(stored) and len(set(stored)) == len(stored)
    layer, feature = stored[0]
    sql = "SELECT share FROM feature_words WHERE (layer, feature, lens) = (?, ?, 'own')"
    share = reader.query(sql, [layer, feature]).item()
    assert (
        f"explains {share:.1%}"
        in open_page(store, "features", layer=layer, feature=feature, view="Lens words").text
    )

    other = next(n for n in range(100) if (layer, n) not in stored)
    app = open_page(store, "features", layer=layer, feature=other, view="Lens words")
    assert "has not stored" in app.text and "random vectors (median" not in app.text
    job = app.click("Find its words").query_params["words_job"]
    share = Reader(store, "tiny", job).query(sql, [layer, other]).item()
    assert f"explains {share:.1%}" in app.text
    from_jobs = open_page(store, "workbench", job=job)
    assert f"explains {share:.1%}" in from_jobs.text and live.OUTDATED not in from_jobs.text
