from dashboard.experiments.featurelens.figures.profiles import ALL_PROFILES
from store.query.reader import Reader
from tests.stores import analysed, edit_rows, make_run


def text_of(app):
    return " ".join(element.value for element in (*app.markdown, *app.info)).replace("\\", "")


def test_the_url_chooses_the_task_and_the_concept(open_page, tiny_store):
    reader = Reader(tiny_store, "tiny")
    task = reader.query("SELECT max(task) FROM cross_target_profiles").item()

    def stored(sql):
        return reader.query(sql, [task]).to_series().to_list()

    ranks, screen, shortlist = open_page(
        tiny_store, "concordance", view="One task", task=task, score="Raw"
    ).tables
    assert list(ranks["effect"]) == stored(
        "SELECT effect FROM concordance WHERE task = ? ORDER BY score DESC"
    )
    assert list(screen["specificity"]) == stored(
        "SELECT specificity FROM controlled_screen WHERE task = ? ORDER BY 1 DESC"
    )
    assert list(shortlist["score"]) == stored(
        "SELECT score FROM candidates WHERE task = ? AND mode = 'raw' ORDER BY rank"
    )
    heat = open_page(tiny_store, "profiles", task=task).tables[0]
    assert sorted(heat["effect"]) == stored(
        "SELECT effect FROM cross_target_effects WHERE task = ? ORDER BY 1"
    )
    app = open_page(tiny_store, "concordance", view="One concept", concept="german", layer=2)
    assert "leads for german at layer 2." in text_of(app) and len(app.tables) == 2


def test_a_concept_whose_feature_never_fires_is_named_as_untested(open_page, tmp_path):
    scores, effects = [], []
    for concept, auroc, effect in (("a", 0.7, 3.0), ("b", 0.8, 2.0), ("c", 0.9, 1.0), ("silent", 1.0, 0.0)):
        scores.append({"layer": 1, "concept": concept, "feature": 7, "train_auroc": 1.0, "test_auroc": auroc})
        effects += edit_rows(effect, [float(effect > 0)], task=concept, concept=concept, active=effect > 0)
    analysed(tmp_path, {"selection": {"feature_scores": scores}, "causal": {"effects": effects}})
    text = text_of(open_page(tmp_path, "concordance"))
    assert "Over 3 concepts" in text and "is -1.00. So few concepts" in text
    assert "Untested, and left out: silent." in text


def test_inactive_features_and_empty_shortlists_say_so(open_page, tmp_path):
    site = {"task": "0", "concept": "c", "layer": 1, "position": 1, "mode": "causal_ready"}
    effects = [
        *edit_rows(0.0, experiment="triage", active=False),
        *edit_rows(0.0, [0.0], experiment="screen", active=False),
        *edit_rows(0.0, experiment="cross_target", active=False),
        *edit_rows(0.0, experiment="cross_target", active=False, target=" u", own_target=False),
    ]
    rows = {
        "tasks": [{"task": task, "concept": "c", "prompt": "p", "target": " t"} for task in "01"],
        "shortlists": [site, site | {"task": "1"}],
        "candidates": [site | {"feature": 7, "rank": 1, "score": 1.0}],
        "effects": effects,
    }
    make_run(tmp_path, {"all": rows})
    assert "1 untested" in text_of(open_page(tmp_path, "concordance"))
    assert text_of(open_page(tmp_path, "concordance", view="One task")).count("all are untested") == 2
    assert "No feature is eligible" in text_of(open_page(tmp_path, "concordance", view="One task", task=1))
    assert text_of(open_page(tmp_path, "profiles")).count("so they are untested") == 2
    assert "No feature was profiled" in text_of(open_page(tmp_path, "profiles", task=1))


def test_profiles_name_the_feature_that_moves_its_own_target_most_beside_the_others(tmp_path):
    """Feature 1 has the largest effect, and feature 3 the largest ratio, but on another target than its own."""
    rows = [
        row
        for feature, effects in {1: (-8.0, -4.0), 2: (-1.0, -0.1), 3: (-0.01, -2.0)}.items()
        for target, effect in zip(("own", "other"), effects, strict=True)
        for row in edit_rows(
            effect, experiment="cross_target", features=[feature], target=target, own_target=target == "own"
        )
    ]
    said = ALL_PROFILES.says(make_run(tmp_path, {"all": {"effects": rows}}).query(ALL_PROFILES.sql))
    assert "most specific is feature 2 of layer 1" in said and "10.0 times the others" in said
