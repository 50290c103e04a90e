from store.disk.writer import writing
from store.findings import conflicts
from tests.stores import make_run


def test_a_run_that_recorded_no_statements_is_judged_by_what_it_holds(tmp_path):
    lenses = [
        {"lens": name, "source": "local", "n_layers": 4, "fitted_on": model, "same_model": same}
        for name, model, same in [("a", "gpt2-small", None), ("b", "gpt2-xl", None), ("c", "old", True)]
    ]
    reader = make_run(tmp_path, {"lenses": {"lenses": lenses}})
    [run] = reader.runs()
    provenance = {
        "model": {"name": "openai-community/gpt2", "revision": "abc", "bos": False},
        "dictionaries": [
            {"layer": 3, "model": "gpt2-small", "bos": True},
            {"layer": 4, "model": "gpt2-medium", "bos": None},
        ],
    }
    with writing(run) as writer:
        writer.set_manifest(run.manifest().model_copy(update={"provenance": provenance}))
    assert [
        text.partition(",")[0] for text in conflicts.of_dictionaries(reader) + conflicts.of_lenses(reader)
    ] == [
        "The dictionary for layer 3 was trained with a BOS",
        "The dictionary for layer 4 was trained on gpt2-medium",
        "The lens b was fitted on gpt2-xl",
    ]
