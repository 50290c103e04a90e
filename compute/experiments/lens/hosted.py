"""A client for Neuronpedia's hosted Jacobian lens.

It sends exact token ids, keeps to the rate limit, and saves each reply. A saved reply is called a capture, and
`twinlens import` turns a folder of them into a run.
"""

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
import httpx

from compute.lens.items.variants import Variant
from compute.progress import SILENT, Progress
from store.disk.atomic import write_text
from store.errors import TwinLensError
from store.hashing import stable_hash

MAX_TOKENS = 1024
REQUESTS_PER_WINDOW = 240
WINDOW_SECONDS = 3600

_LENS = "JACOBIAN_LENS"
_TOP = 8
# The key travels in a header, so plain HTTP is only for this machine.
_BASE_URL = re.compile(r"(https://[^\s@?#/]+|http://(127\.0\.0\.1|localhost)(:\d+)?)(/[^\s?#]*)?")
_TIMEOUT_SECONDS = 200  # the service gives up after 180
_WAITS_AFTER_FAULT = (5, 20, 60)
_WAITS_AFTER_429 = (300,) * 13  # no Retry-After is sent; together these outlast one window


@dataclass(frozen=True)
class Request:
    """A request to read one variant of a lens item through the hosted lens of the model `hosted_model`."""

    variant: Variant
    hosted_model: str
    bos: bool = False
    """Whether the prompt's token ids were made with a leading BOS token."""

    def __post_init__(self) -> None:
        if len(self.variant.ids) > MAX_TOKENS:
            raise TwinLensError(
                f"{self.variant.item.where}: the prompt has {len(self.variant.ids):,} tokens, and the hosted "
                f"API takes {MAX_TOKENS:,}. Shorten it."
            )

    @property
    def body(self) -> dict[str, Any]:
        return {
            "modelId": self.hosted_model,
            "inputTokenIds": list(self.variant.ids),
            "type": [_LENS],
            "topN": _TOP,
            "temperature": 0,
            "numCompletionTokens": 0,
            "prependBos": True,  # as in the published captures; it does not apply to token ids
            "filterNonWordTokens": False,
            "stream": False,
            "enableThinking": False,
        }

    @property
    def file_name(self) -> str:
        """The name of the file for the reply, `{set}_{name}_{variant}.json`.

        It is unique to the item on any file system.
        """
        item = self.variant.item
        item_set, name = _safe_file_name(item.item_set, "_-"), _safe_file_name(item.name, "-")
        return f"{item_set}_{name}_{self.variant.name}.json"

    @property
    def notes(self) -> dict[str, Any]:
        """The description of the item and of the request, which is saved in the same file as the reply."""
        variant = self.variant
        item = {
            "set": variant.item.item_set,
            "name": variant.item.name,
            "variant": variant.name,
            "prompt": variant.prompt,
            "input_ids": list(variant.ids),
            "position": variant.position,
            "bos": self.bos,
        }
        return {"_item": item, "_request": self.body}


@dataclass(frozen=True)
class Service:
    """The address of the hosted lens API, and the API key if there is one."""

    base_url: str
    key: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not _BASE_URL.fullmatch(self.base_url):
            raise TwinLensError(
                "The base URL must begin with https://, or with http://127.0.0.1 for a local mock, "
                "and have no user name or query. Correct it."
            )
        # Checked here because httpx would quote a bad header value in its error.
        if not re.fullmatch("[!-~]*", self.key):
            raise TwinLensError("The API key holds a space or a character outside ASCII. Copy it again.")

    @property
    def url(self) -> str:
        return f"{self.base_url.rstrip('/')}/api/lens/prompt"


@dataclass(frozen=True)
class Clock:
    """The functions for telling the time and for sleeping, which tests replace so as not to wait."""

    now: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep


def unsaved(requests: Sequence[Request], folder: Path) -> list[Request]:
    """Return the requests whose replies are not yet saved in `folder`.

    A file that holds the reply to a different request is an error, and is never overwritten.
    """
    missing = []
    for request in requests:
        path = folder / request.file_name
        if not path.exists():
            missing.append(request)
            continue
        saved = _json_object(path.read_bytes())
        if isinstance(item := saved.get("_item"), dict):
            item.setdefault("bos", False)  # as in the published captures, which do not say
        if any(saved.get(key) != value for key, value in request.notes.items()):
            raise TwinLensError(
                f"{path} is damaged, or was captured for another prompt, tokenizer or hosted model than "
                f"{request.variant.item.where} now has, or with the other of --bos and --no-bos. Delete it, or "
                "capture into another folder."
            )
    if missing:
        _refuse_mixed_folder(requests, folder)
    return missing


def _refuse_mixed_folder(requests: Sequence[Request], folder: Path) -> None:
    """Raise an error if the folder has captures from another hosted model or BOS setting, since
    it is imported as one run.
    """
    requested_names, (first, *_) = {request.file_name for request in requests}, requests
    for path in sorted(path for path in folder.glob("[!.]*.json") if path.name not in requested_names):
        saved = _json_object(path.read_bytes())
        if not (
            isinstance(body := saved.get("_request"), dict) and isinstance(item := saved.get("_item"), dict)
        ):
            continue
        model, bos = body.get("modelId"), bool(item.get("bos"))
        if (model, bos) != (first.hosted_model, first.bos):
            raise TwinLensError(
                f"{path} was captured from {model} {'with' if bos else 'without'} a BOS, and could not be scored "
                "with the captures that are asked for now. Capture into another folder."
            )


def capture(
    requests: Sequence[Request],
    folder: Path,
    service: Service,
    notice: Callable[[str], None],
    progress: Progress = SILENT,
    clock: Clock = Clock(),
) -> int:
    """Send each request whose reply is not yet in `folder`, save the replies, and return how many were saved.

    A prompt that exceeds the service's limit for the model is skipped, and `notice` is told.
    """
    folder.mkdir(parents=True, exist_ok=True)
    headers = {"x-api-key": service.key} if service.key else {}
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise TwinLensError(f"Another capture is writing to {folder}. Wait until it ends.") from None
    with lock, httpx.Client(headers=headers, timeout=_TIMEOUT_SECONDS) as http:
        missing = unsaved(requests, folder)
        client = _Client(http, service, folder / ".request-times", clock, notice)
        progress.start("Hosted lens", len(missing))
        saved = 0
        for request in missing:
            if reply := client.fetch(request):
                write_text(folder / request.file_name, json.dumps(reply | request.notes))
                saved += 1
            progress.advance()
    return saved


class _TooLong(Exception):
    pass


class _Failure(Exception):
    """A failed request. `waits` gives the seconds to wait before each retry, and is empty if retrying cannot help."""

    def __init__(self, problem: str, waits: tuple[int, ...], remedy: str = "Try again later") -> None:
        self.problem, self.waits, self.remedy = problem, waits, remedy


@dataclass(frozen=True)
class _Client:
    http: httpx.Client
    service: Service
    times_file: Path
    """This file records when recent requests were sent, so that the rate limit is also kept across restarts."""
    clock: Clock
    notice: Callable[[str], None]

    def fetch(self, request: Request) -> dict[str, Any] | None:
        """Send a request, retrying after temporary failures, and return the reply, or None if
        the prompt is too long.
        """
        failures: list[tuple[int, ...]] = []
        while True:
            self._take_turn()
            try:
                return self._attempt(request)
            except _TooLong as refusal:
                self.notice(
                    f"{request.variant.item.where} is left out ({self._printable(str(refusal))}). Shorten its prompt."
                )
                return None
            except _Failure as failure:
                problem = self._printable(failure.problem)
                attempt = failures.count(failure.waits)
                if attempt == len(failure.waits):
                    raise TwinLensError(
                        f"{request.variant.item.where}: the hosted API failed ({problem}). {failure.remedy}; "
                        "saved captures are kept, and the same command resumes."
                    ) from None
                failures.append(failure.waits)
                self.notice(f"The hosted API failed ({problem}). Trying again in {failure.waits[attempt]} s.")
                self.clock.sleep(failure.waits[attempt])

    def _take_turn(self) -> None:
        """Wait until the hourly rate limit allows another request, and record it beforehand,
        since a failed one counts too.
        """
        saved = _json_object(self.times_file.read_bytes()) if self.times_file.exists() else {}
        now = self.clock.now()
        times = sorted(min(sent, now) for sent in saved.get("sent", []))[-REQUESTS_PER_WINDOW:]
        # The service counts from a request's arrival, which is a little after its sending.
        wait = times[0] + WINDOW_SECONDS + 10 - now if len(times) == REQUESTS_PER_WINDOW else 0
        if wait > 0:
            self.notice(
                f"Waiting {wait:.0f} s: the hosted API allows {REQUESTS_PER_WINDOW} requests an hour."
            )
            self.clock.sleep(wait)
        write_text(self.times_file, json.dumps({"sent": [*times, self.clock.now()]}))

    def _attempt(self, request: Request) -> dict[str, Any]:
        try:
            response = self.http.post(self.service.url, json=request.body)
        except httpx.InvalidURL as error:
            raise _Failure(str(error), (), "Correct the base URL") from None
        except httpx.HTTPError as error:
            raise _Failure(
                f"{type(error).__name__}: {error}", _WAITS_AFTER_FAULT, "Check your connection"
            ) from None
        reply, status = _json_object(response.content), response.status_code
        if status == 200 and not reply.get("error"):
            return _checked(reply, request)
        problem = (
            f"HTTP {status}: {reply.get('error') or response.reason_phrase} {reply.get('details') or ''}"
        )
        if status == 429:
            raise _Failure(problem, _WAITS_AFTER_429)
        if status == 413 or (status == 400 and "too long" in problem.lower()):
            raise _TooLong(problem)
        if "no server host found" in problem.lower():  # HTTP 500, and it will not pass
            raise _Failure(problem, (), "Nothing serves a model of this id: check the hosted model's id")
        if status == 404:  # passed on from a host that is down
            remedy = (
                "The model's host seems to be down"
                if reply.get("error")
                else "The host is down, or the base URL is wrong"
            )
            raise _Failure(problem, _WAITS_AFTER_FAULT, f"{remedy}. Try again later")
        if status == 200 or status >= 500:
            raise _Failure(problem, _WAITS_AFTER_FAULT)
        raise _Failure(
            problem, (), "Check the API key" if status in (401, 403) else "Check the hosted model's id"
        )

    def _printable(self, problem: str) -> str:
        """Shorten an error message to one printable line, and hide the API key in case the service quoted it."""
        if self.service.key:
            problem = problem.replace(self.service.key, "[key]")
        return "".join(each if each.isprintable() else " " for each in problem).strip()[:300]


def _checked(reply: dict[str, Any], request: Request) -> dict[str, Any]:
    """Check that a reply is a complete read of exactly the submitted token ids, and return the parts of it to save."""
    try:
        parts = {name: reply[name] for name in ("meta", "tokens", "done")}
        ids = tuple(token["id"] for token in reply["tokens"])
        layers = reply["meta"]["layers_by_type"][_LENS]
        reads = [
            {each["type"]: each["top_tokens"] for each in token["results"]}[_LENS]
            for token in reply["tokens"]
        ]
        whole = reply["done"]["kind"] == "done" and len(layers) > 1 and layers == sorted(set(layers))
        whole = whole and all(list(map(len, read)) == [_TOP] * len(layers) for read in reads)
    except (KeyError, TypeError):
        whole = False
    if not whole:
        raise _Failure("HTTP 200 with an incomplete read", _WAITS_AFTER_FAULT)
    if ids != request.variant.ids:
        raise _Failure("it read other token ids than were sent", (), "Check that both models are the same")
    return parts


def _json_object(content: bytes) -> dict[str, Any]:
    """Parse bytes as a JSON object. Anything else, including invalid JSON, gives an empty dict."""
    try:
        value = json.loads(content)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _safe_file_name(name: str, marks: str) -> str:
    if re.fullmatch(f"[a-z0-9][a-z0-9{marks}]{{0,59}}", name):
        return name
    return f"{'-'.join(re.findall('[a-z0-9]+', name.lower()))[:40] or 'x'}.{stable_hash(name)[:12]}"
