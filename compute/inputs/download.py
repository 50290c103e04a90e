"""One file from a URL into the user's cache: resumed after a break, and verified where its hash is known."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import filelock
import httpx

from compute.progress import SILENT, Progress
from store.errors import TwinLensError
from store.hashing import file_sha256

_MB = 1_000_000
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Source:
    url: str
    path: str
    """Where the file goes, relative to the cache."""
    sha256: str | None = None


class Download(NamedTuple):
    path: Path
    sha256: str


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "twinlens"


def download(source: Source, progress: Progress = SILENT) -> Download:
    """The cached file and its hash. A sound copy in the cache costs no request; a damaged one is replaced."""
    path = cache_folder() / source.path
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):
        if path.exists() and _accepts(source, found := file_sha256(path)):
            return Download(path, found)
        part = path.with_name(f".{path.name}.part")
        try:
            _receive(source.url, part, path.name, progress)
        except httpx.HTTPError as error:
            raise TwinLensError(
                f"The download of {source.url} stopped ({type(error).__name__}: {error}). Check your "
                "connection and repeat the command: it resumes."
            ) from None
        if not _accepts(source, found := file_sha256(part)):
            part.unlink()
            raise TwinLensError(
                f"{source.url} has the SHA-256 {found}, but the published file has {source.sha256}. The "
                "download was discarded; repeat the command, and distrust the source if this happens again."
            )
        part.replace(path)
        return Download(path, found)


def _accepts(source: Source, sha256: str) -> bool:
    return source.sha256 in (None, sha256)


def _receive(url: str, part: Path, label: str, progress: Progress) -> None:
    """Add to `part` what it lacks. Ranges count bytes as stored, so no compression is asked for."""
    have = part.stat().st_size if part.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as reply:
        status, sent = reply.status_code, reply.headers.get("Content-Range", "")
        if status == 416 and sent == f"bytes */{have}":
            return
        if have and status in (206, 416) and not sent.startswith(f"bytes {have}-"):
            part.unlink()
            _receive(url, part, label, progress)
            return
        if status not in (200, 206):
            raise TwinLensError(
                f"{url} answered HTTP {status} {reply.reason_phrase}. Try again later; if the file has "
                "moved, get it from its publisher."
            )
        megabytes = int(reply.headers.get("Content-Length", 0)) // _MB
        if megabytes:
            progress.start(f"{label} (MB)", megabytes)
        received = 0
        with part.open("ab" if status == 206 else "wb") as file:
            for chunk in reply.iter_bytes():
                file.write(chunk)
                before, received = received, received + len(chunk)
                if megabytes:
                    progress.advance(received // _MB - before // _MB)
