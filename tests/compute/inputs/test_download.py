"""Downloads, against a server of the test's own on 127.0.0.1."""

import hashlib
import random

import pytest

from compute.inputs.download import Source, download
from compute.published import sources
from store.errors import TwinLensError
from store.hashing import file_sha256
from tests.file_server import serving

BODY = random.Random(0).randbytes(300_000)
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with serving({"/file": BODY}) as server:
        yield server


def source(server, sha256=SHA256, path="/file"):
    return Source(server.url + path, "study/file.bin", sha256)


@pytest.mark.parametrize("known", [SHA256, None])
def test_a_file_arrives_once_and_its_hash_is_returned(server, tmp_path, known):
    expected = (tmp_path / "twinlens/study/file.bin", SHA256)
    assert download(source(server, known)) == download(source(server, known)) == expected
    assert expected[0].read_bytes() == BODY
    assert server.ranges == [None]


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_broken_download_resumes(server, tmp_path, serves_ranges):
    server.cut_after, server.serves_ranges = 100_000, serves_ranges
    with pytest.raises(TwinLensError, match="it resumes"):
        download(source(server, None, "/moved/file"))
    assert not (tmp_path / "twinlens/study/file.bin").exists()
    server.cut_after = None
    assert download(source(server, None, "/moved/file")).sha256 == SHA256
    assert server.ranges == [None, "bytes=100000-"]


@pytest.mark.parametrize(("left", "n_requests"), [(BODY, 1), (BODY + b"x", 2)], ids=["whole", "too long"])
def test_a_part_with_nothing_to_add(server, tmp_path, left, n_requests):
    (tmp_path / "twinlens/study").mkdir(parents=True)
    (tmp_path / "twinlens/study/.file.bin.part").write_bytes(left)
    assert download(source(server)).path.read_bytes() == BODY
    assert len(server.ranges) == n_requests


def test_other_bytes_than_the_published_are_discarded(server, tmp_path):
    with pytest.raises(TwinLensError, match=f"has the SHA-256 {SHA256}, but the published file has 0000"):
        download(source(server, "0" * 64))
    assert not any(path.stat().st_size for path in (tmp_path / "twinlens/study").iterdir())


def test_a_damaged_copy_is_replaced(server):
    download(source(server)).path.write_bytes(b"damaged")
    assert download(source(server)).path.read_bytes() == BODY


def test_a_missing_file_is_named(server):
    with pytest.raises(TwinLensError, match="/gone answered HTTP 404"):
        download(source(server, path="/gone"))


def test_the_pinned_hashes_are_those_of_the_published_files(published):
    for each in sources.STUDIES["featurelens"]:
        assert each.sha256 == file_sha256(published / each.path)
    assert sources.HELD_OUT_ITEMS.sha256 == file_sha256(published / "order-ops/items_new50.json")
    assert sources.PUBLISHED_ITEMS.sha256 == file_sha256(published / "lens-evals/lens-eval-order-ops.json")
