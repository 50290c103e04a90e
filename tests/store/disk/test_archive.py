import io
import random
import stat
import tarfile
import tempfile
import zipfile

import pytest

from store.disk.archive import is_archive, unpacked
from store.errors import TwinLensError

KINDS = ["zip", "tar", "tar.gz"]
FILES = {"a/b.json": b"{}", "./c é.txt": random.Random(0).randbytes(3000)}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


def pack(folder, kind, entries):
    """A text in place of bytes makes a link to it."""
    file = folder / "archive"
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as zipped:
            for name, content in entries:
                info = zipfile.ZipInfo(name)
                info.external_attr = (stat.S_IFLNK if isinstance(content, str) else 0) << 16
                zipped.writestr(info, content, zipfile.ZIP_DEFLATED)
        return file
    with tarfile.open(file, "w:gz" if kind == "tar.gz" else "w") as tar:
        for name, content in entries:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return file


def read(file, **options):
    with unpacked(file, **options) as folder:
        return [path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()]


@pytest.mark.parametrize("kind", KINDS)
def test_files_come_out_as_they_went_in(tmp_path, kind):
    assert read(pack(tmp_path, kind, FILES.items()), max_bytes=3002) == list(FILES.values())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("../../escaped", b"x", "outside"),
        ("{tmp}/escaped", b"x", "outside"),
        ("..\\escaped", b"x", "outside"),
        ("link", "../..", "a link"),
        ("a//b.json", b"x", "twice"),
        ("a/b.json/c", b"x", "twice"),
        ("large", bytes(10_000), "limit"),
    ],
    ids=range(7),
)
def test_an_unfit_entry_is_refused(tmp_path, kind, name, content, message):
    file = pack(tmp_path, kind, [*FILES.items(), (name.format(tmp=tmp_path), content)])
    with pytest.raises(TwinLensError, match=message):
        read(file, max_bytes=10_000)
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_anywhere_is_refused(tmp_path, kind):
    file = pack(tmp_path, kind, FILES.items())
    whole = file.read_bytes()
    end = len(whole.rstrip(b"\0")) if kind == "tar" else len(whole)
    for length in [*range(512, end, 256), end - 1]:
        file.write_bytes(whole[:length])
        with pytest.raises(TwinLensError, match="cut short"):
            read(file)


def test_other_files_are_not_archives(tmp_path):
    (text := tmp_path / "notes.zip").write_text("notes")
    assert not any(map(is_archive, (text, tmp_path, tmp_path / "absent")))
    with pytest.raises(TwinLensError, match="is not a"):
        read(text)
