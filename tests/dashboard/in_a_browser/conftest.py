"""A store with something on every page, its server and worker, and two tabs that a file's tests share."""

import shutil
import subprocess
import time

import psutil
import pytest

from store.jobs.queue import Queue
from store.query.reader import Reader
from tests.browser import TWINLENS, browsing, follow, serving, settle


@pytest.fixture(scope="module")
def store(full_store, tmp_path_factory):
    return shutil.copytree(full_store, tmp_path_factory.mktemp("browsed") / "store")


@pytest.fixture(scope="module")
def worker(store):
    """`twinlens worker`, in another process that shares only the store."""
    with subprocess.Popen([TWINLENS, "worker", "--store", store]) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def url(store, worker):
    while not Queue(store).has_worker():
        assert worker.status() != psutil.STATUS_ZOMBIE
        time.sleep(0.1)
    with serving(store) as served:
        yield served


@pytest.fixture(scope="module")
def tabs(url):
    """A light tab and a dark one. Loading Streamlit takes longer than most tests, so the tests share them."""
    with browsing(1280, 900) as context:
        pages = context.new_page(), context.new_page()
        for page, theme in zip(pages, ("light", "dark"), strict=True):
            page.emulate_media(color_scheme=theme)
            page.goto(f"{url}/sql?run=tiny")
        for page in pages:
            settle(page)
        yield pages


@pytest.fixture(scope="module")
def opened(tabs, store):
    """An address -> the first tab at it, or with `other` the second."""
    sql = "SELECT 'layer=' || layer || '&feature=' || feature FROM selected_features WHERE concept = 'german'"
    reader = Reader(store, "tiny")
    feature = reader.query(sql).item()
    claim = reader.query("SELECT 'id=' || min(claim) FROM claims WHERE source = 'concept'").item()

    def go(address, other=False):
        follow(tabs[other], address.format(feature=feature, claim=claim))
        return tabs[other]

    return go
