"""The README's `make` commands, run for real, and the findings' numbers, against the shipped results."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

import twinlens
from compute.published.shipped import install_demo

ROOT = Path(__file__).parents[2]
README, FINDINGS = (
    " ".join((ROOT / page).read_text("utf-8").split()) for page in ("README.md", "docs/findings.md")
)

_COUNTED = "count(*) FILTER (grade = '{}')".format
_SHARE = "SELECT share FROM patch_curve WHERE pairs = 'agreement' AND layer = 4 AND k = 1 AND basis = "
HEADLINES = {
    """feature {} of layer {} lowers " are" against " is" by {:.1f} nats, and does so on {} of {} sentences""": (
        """SELECT features[1], layers[1], -mean_effect, n_agree, n_tasks
           FROM test_verdicts JOIN test_settings USING (test)"""
    ),
    "It has {} claims, of which {} are `robust` and {} are `chance`": (
        f"SELECT count(*), {_COUNTED('robust')}, {_COUNTED('chance')} FROM claims"
    ),
    "Over {:,} measured effects,": "SELECT n_features FROM dictionary_correlations WHERE concept IS NULL",
    "tasks is {:.2f} (95% interval {:.2f} to {:.2f})": (
        "SELECT spearman_size, size_low, size_high FROM dictionary_correlations WHERE concept IS NULL"
    ),
}
QUOTED = HEADLINES | {
    "sentences. The grade is `{}`": "SELECT grade FROM test_verdicts",
    "Patching it gives {:.2f} of": f"{_SHARE} 'feature' AND members = [1498]",
    "without a dictionary gives {:.2f}.": f"{_SHARE} 'principal'",
    "Of {}, the grade is `robust` for {}, `inconsistent` for {} and `chance` for {}.": (
        f"""SELECT count(*), {", ".join(map(_COUNTED, ("robust", "inconsistent", "chance")))}
            FROM claims WHERE source = 'concept'"""
    ),
    "is `robust` for {} of the same": f"SELECT {_COUNTED('robust')} FROM claims WHERE source = 'baseline'",
    "Removing the German feature is `{}`": "SELECT grade FROM claims WHERE source = 'concept' AND name = 'german'",
    "is German by {:.2f}, in fluent texts: `{}`": (
        "SELECT mean_effect, grade FROM claims WHERE source = 'steer' AND name = 'german'"
    ),
    "is `{}` where the word is only implied ({:+.1f} nats, p = {:.2f}), and `{}` where it is named ({:+.1f} nats, "
    "p = {:.2f})": "SELECT grade, mean_effect, q_value FROM claims WHERE source = 'swap' ORDER BY name",
    "pass@1 is {:.2f}, {:.2f} and {:.2f} on two-hop questions, and {:.2f}, {:.2f} and {:.2f} on typos": (
        """SELECT pass1 FROM lens_summary WHERE item_set <> 'arithmetic' AND rank_kind = 'exact' AND subset = 'all'
           ORDER BY item_set, lens"""
    ),
    "A circuit of {} edges has a held-out faithfulness of {:.2f}": (
        "SELECT k, faithfulness FROM circuit_curve WHERE kind = 'found' AND faithfulness >= 0.8 ORDER BY k LIMIT 1"
    ),
    "flips {} of {} answers, and {} of {} once": (
        """SELECT n_flipped, n FROM swap_rates WHERE swap = 'named' AND lens = 'chained' AND NOT exploratory
           AND condition <> 'other_word' ORDER BY condition DESC"""
    ),
}


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    install_demo(root := tmp_path_factory.mktemp("shipped"))
    return twinlens.open(root)


@pytest.mark.parametrize(("words", "sql"), QUOTED.items(), ids=range(len(QUOTED)))
def test_a_quoted_number_is_the_shipped_one(shipped, words, sql):
    quoted = words.format(*(value for row in shipped.sql(sql).rows() for value in row))
    assert quoted in FINDINGS
    assert quoted in README or words not in HEADLINES


@pytest.mark.real_model
@pytest.mark.parametrize("target", ["demo", "run"])
def test_make_serves_a_graded_result(target, tmp_path):
    """It uses this environment as it is. `make test` is what runs this test's neighbours."""
    assert f"make {target}" in README
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    installed = [f"--assume-old={sys.prefix}/.{stamp}" for stamp in ("base", "compute")]
    line = ["make", target, f"VENV={sys.prefix}", f"STORE={tmp_path}", f"PORT={port}", *installed]
    with subprocess.Popen(line, cwd=ROOT, start_new_session=True) as make:
        try:
            while not answers(f"http://127.0.0.1:{port}"):
                assert make.poll() is None
                time.sleep(0.2)
        finally:
            os.killpg(make.pid, signal.SIGTERM)
    assert twinlens.open(tmp_path).view("test_verdicts")["grade"].to_list() == ["robust"]


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
