"""`make gpu-report`, in its tiny form on the CPU."""

import pytest

from benchmarks import gpu
from compute.model import writes

pytestmark = pytest.mark.slow


def test_it_checks_and_times_every_case_in_both_dtypes(capsys):
    gpu.main(["--device", "cpu", "--tiny"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| Qwen")]
    assert len(rows) == 2 * sum(len(cases) for *_, cases in gpu.CASES)
    assert {row[1] for row in rows} == {"bfloat16", "float32"}


def test_it_fails_if_a_fast_path_is_wrong(monkeypatch, capsys):
    right = writes.Write.first_changed
    monkeypatch.setattr(gpu, "CASES", [("Qwen3", gpu.QWEN3_1_7B, {"Patch map": gpu.patch_map})])
    # Rows begin too late, but only where the self-check's few tokens cannot show it.
    monkeypatch.setattr(writes.Write, "first_changed", lambda *given: right(*given) + (right(*given) == 12))
    with pytest.raises(SystemExit, match="differs from its twin"):
        gpu.main(["--device", "cpu", "--tiny"])
    assert ", wrong" in capsys.readouterr().out


def test_a_missing_device_is_named():
    with pytest.raises(SystemExit, match="'cuda:99' is not available"):
        gpu.main(["--device", "cuda:99"])
