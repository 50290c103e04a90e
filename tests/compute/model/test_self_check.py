import pytest

from compute.model import packed
from compute.model.self_check import fast_path_holds


def test_running_out_of_memory_is_not_taken_for_a_model_that_the_fast_path_does_not_suit(
    tiny_model, monkeypatch
):
    def passes(*_):
        raise RuntimeError(failure)

    monkeypatch.setattr(packed, "passes", passes)
    failure = "shapes do not match"
    assert not fast_path_holds(tiny_model())
    failure = "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000000 bytes"
    with pytest.raises(RuntimeError, match="allocate"):
        fast_path_holds(tiny_model())
