import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import twinlens
from store.disk.integrity import problems
from store.disk.runs import Run
from tests.hypotheses import write_stopping_study
from tests.interventions import sections
from tests.stores import assert_same_rows

# Left to itself, Ray looks up outside addresses. It gets a namespace with only a loopback, and no reason to try.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
}


def test_two_nodes_with_an_actor_killed_give_the_local_rows(both_store, tiny_folder, tmp_path):
    pytest.importorskip("ray")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    study = shutil.copytree(both_store.parent / "study", tmp_path / "study")
    circuit = {"tasks": "pairs.csv", "metric": "kl", "steps": 2}
    write_stopping_study(study, tiny_folder(), circuit=[circuit], **sections(study))
    local = shutil.copytree(both_store, tmp_path / "local")
    assert len(twinlens.run(study, local).view("test_verdicts")) == 3
    (study / "store.py").write_text("raise SystemExit('the wrong module')")
    done = subprocess.run(
        [*ISOLATED, sys.executable, "-m", "tests.ray_run", study / "study.toml", tmp_path / "store"],
        env=os.environ | QUIET | {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert problems(Run(tmp_path / "store", "tiny")) == []
    assert_same_rows(tmp_path / "store", local)
