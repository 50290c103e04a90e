"""Fixtures for all tests. Only torch and transformers are needed, and only by those who ask for a model."""

import os
from functools import cache
from pathlib import Path

import pytest

# Tiny models gain nothing from threads, and idle ones that spin slow everything else down.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """Architecture -> the folder of a tiny random model. Shared: copy it before changing it."""
    from tests.tiny import save_model

    return cache(lambda architecture="llama": save_model(tmp_path_factory.mktemp(architecture), architecture))


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    """Architecture -> a loaded tiny random model. Shared: leave it as you found it."""
    return cache(lambda architecture="llama": _load(str(tiny_folder(architecture))))


@pytest.fixture(scope="session")
def smollm():
    return _load("HuggingFaceTB/SmolLM2-135M")


@pytest.fixture(scope="session")
def published():
    """Other people's data, which is kept beside the repository and never in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "published"
    if not folder.is_dir():
        pytest.skip("the published reference data (../shared/published) is absent")
    return folder


def _load(location):
    from compute.model.language_model import LanguageModel
    from compute.model.source import ModelSource

    return LanguageModel.load(ModelSource(location), device="cpu")
