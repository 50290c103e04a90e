"""The hosted client and its command, against a mock on 127.0.0.1 and a clock that only pretends to wait."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import filelock
import pytest
import typer
from transformers import AutoTokenizer
from typer.testing import CliRunner

from compute.experiments.lens import hosted
from compute.lens.items.files import Item
from compute.lens.items.variants import Variant
from store.errors import TwinLensError
from tests.compute.model.bos import adding_bos
from twinlens import lens_capture

KEY = "made-up-key-123"
ITEM = Item(
    "mine", "a", "1 + 2 = ", ("3",), None, None, None, None, False, "last_token", "mine.json, record 1"
)


def reply_to(ids):
    result = {"type": "JACOBIAN_LENS", "top_tokens": [list("abcdefg十")] * 2, "top_probs": [[0] * 8] * 2}
    return {
        "meta": {"kind": "meta", "layers_by_type": {"JACOBIAN_LENS": [0, 1]}},
        "tokens": [
            {"position": p, "id": i, "is_generated": False, "results": [result]} for p, i in enumerate(ids)
        ],
        "done": {"kind": "done"},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        mock.seen.append(
            {"time": mock.time, "path": self.path, "key": self.headers["x-api-key"], "body": body}
        )
        status, reply = (mock.script.pop(0) if mock.script else None) or (
            200,
            reply_to(body["inputTokenIds"]),
        )
        if status:  # else the connection drops
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class Mock(HTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.folder = f"http://127.0.0.1:{self.server_port}", folder
        self.time, self.seen, self.script, self.notices = 0.0, [], [], []

    def sleep(self, seconds):
        self.time += seconds

    def capture(self, requests):
        clock = hosted.Clock(lambda: self.time, self.sleep)
        return hosted.capture(
            requests, self.folder, hosted.Service(self.url, KEY), self.notices.append, clock=clock
        )


@pytest.fixture
def mock(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Mock(tmp_path / "out") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def request(name="a", ids=(5, 6), item_set="mine", model="m"):
    item = replace(ITEM, name=name, item_set=item_set)
    return hosted.Request(Variant(item, "space", item.prompt, ids, len(ids) - 1), model)


def test_request_and_saved_capture(mock):
    assert mock.capture([request()]) == 1
    [seen] = mock.seen
    assert (seen["path"], seen["key"]) == ("/api/lens/prompt", KEY)
    fixed = {
        "topN": 8,
        "numCompletionTokens": 0,
        "temperature": 0,
        "filterNonWordTokens": False,
        "stream": False,
    }
    assert seen["body"].items() >= (fixed | {"modelId": "m", "inputTokenIds": [5, 6]}).items()
    item = {
        "set": "mine",
        "name": "a",
        "variant": "space",
        "prompt": "1 + 2 = ",
        "input_ids": [5, 6],
        "position": 1,
        "bos": False,
    }
    saved = json.loads((mock.folder / "mine_a_space.json").read_text())
    assert saved == reply_to([5, 6]) | {"_item": item, "_request": seen["body"]}
    assert not any(KEY in path.read_text() for path in mock.folder.iterdir())


def test_a_published_response_is_accepted_and_saved_unchanged(mock, published):
    name = "paper_parens-add-mult_space.json"
    theirs = json.loads((published / "order-ops/evidence/v2_api/raw_A" / name).read_text())
    item = theirs.pop("_item")
    mock.script = [(200, theirs)]
    mock.capture(
        [request(item["name"], (theirs["tokens"][0]["id"],), item["set"])]
    )  # the sample keeps one token
    ours = json.loads((mock.folder / name).read_text())
    assert ours.items() >= theirs.items()
    assert ours["_item"].keys() >= item.keys()


def test_pace_holds_across_restarts_and_counts_failures(mock):
    requests = [request(str(number)) for number in range(245)]
    mock.script = [(500, {"error": "no host"})]
    assert mock.capture(requests[:200]) == 200
    mock.sleep(1000)
    assert mock.capture(requests) == 45
    times = [seen["time"] for seen in mock.seen]
    assert len(times) == 246
    assert times[239] == 1005  # no wait while there is room
    assert all(3600 < later - earlier < 3620 for earlier, later in zip(times, times[240:], strict=False))


@pytest.mark.parametrize(
    "fault",
    [
        (429, {"error": "limit", "limitPerWindow": 240}),
        (503, b"<html>"),
        (404, {"error": "Not Found"}),
        (200, {"error": "out of memory"}),
        (200, b'{"meta": {'),
        (200, reply_to([5, 6]) | {"done": None}),
        (200, reply_to([5, 6]) | {"meta": {"layers_by_type": {"JACOBIAN_LENS": [0, 1, 2]}}}),
        (None, None),
    ],
)
def test_passing_faults_are_retried(mock, fault):
    mock.script = [fault, fault]
    assert mock.capture([request()]) == 1
    assert (len(mock.seen), len(mock.notices)) == (3, 2)
    assert mock.time > 0


@pytest.mark.parametrize(
    ("fault", "attempts", "message"),
    [
        ((400, {"error": "invalid", "details": ["modelId"]}), 1, "HTTP 400: invalid.*modelId"),
        ((401, {"error": f"unknown key {KEY}"}), 1, "Check the API key"),
        ((200, {"error": f"broken run for {KEY}"}), 4, "HTTP 200: broken run"),
        ((500, {"error": "No server host found"}), 1, "check the hosted model's id"),
        ((404, {"error": "Not Found"}), 4, "host seems to be down. Try again later"),
        ((429, {"error": "limit"}), 14, "HTTP 429"),
        ((200, reply_to([1, 5, 6])), 1, "other token ids"),
    ],
)
def test_lasting_fault_stops_keeps_what_is_done_and_resumes(mock, fault, attempts, message):
    requests = [request("a"), request("b")]
    mock.script = [None] + [fault] * attempts
    with pytest.raises(TwinLensError, match=message) as caught:
        mock.capture(requests)
    assert KEY not in str(caught.value) + "".join(mock.notices)
    assert [path.name for path in mock.folder.glob("*.json")] == ["mine_a_space.json"]
    assert mock.capture(requests) == 1
    assert len(mock.seen) == attempts + 2


@pytest.mark.parametrize(
    "changed", [request(ids=(5, 7)), request(model="other"), replace(request(), bos=True)]
)
def test_a_capture_of_another_request_is_neither_reused_nor_replaced(mock, changed):
    mock.capture([request()])
    with pytest.raises(TwinLensError, match="another prompt, tokenizer or hosted model"):
        mock.capture([changed])
    assert mock.capture([request()]) == 0


def test_second_writer_is_refused(mock):
    mock.folder.mkdir()
    with filelock.FileLock(mock.folder / ".lock"), pytest.raises(TwinLensError, match="Another capture"):
        mock.capture([request()])


def test_any_name_gets_its_own_file_inside_the_folder(mock):
    names = [
        ("a_b", "c"),
        ("a", "b_c"),
        ("a", "B"),
        ("a", "b"),
        ("..", "../x"),
        ("a", "十"),
        ("a", "x" * 500),
    ]
    mock.capture([request(name, item_set=item_set) for item_set, name in names])
    files = list(mock.folder.glob("[a-z]*.json"))
    assert len({path.name.lower() for path in files}) == len(names)
    saved = [json.loads(path.read_text())["_item"] for path in files]
    assert {(item["set"], item["name"]) for item in saved} == set(names)


def test_what_cannot_be_sent_is_refused_beforehand(mock):
    with pytest.raises(TwinLensError, match="1,025 tokens"):
        request(ids=(1,) * 1025)
    with pytest.raises(TwinLensError, match="must begin with https"):
        hosted.Service(mock.url.removeprefix("http://"))
    with pytest.raises(TwinLensError, match="Copy it again") as caught:
        hosted.Service(mock.url, f"{KEY}\nx")
    assert KEY not in str(caught.value) + repr(hosted.Service(mock.url, KEY))


def test_command_dry_run_capture_and_resume(mock, tiny_folder, tmp_path):
    (tmp_path / "sums.csv").write_text(
        "name,prompt,target,intermediate,operation\na,2 * 3 + 1 = ,7,6,addition"
    )
    (tmp_path / "typos.csv").write_text("prompt,intermediate\nthe gardan,garden")
    app = typer.Typer()
    app.command()(lens_capture.capture)
    options = ["--items", tmp_path / "sums.csv", "--items", tmp_path / "typos.csv", "--model", tiny_folder()]
    options += ["--hosted-model", "m", "--out", mock.folder, "--base-url", mock.url]

    def run(*more):
        environment = {lens_capture.KEY_VARIABLE: KEY}
        result = CliRunner().invoke(app, [*map(str, options), *more], env=environment, catch_exceptions=False)
        assert result.exit_code == 0 and KEY not in result.output
        return result.stdout

    planned = [json.loads(line) for line in run("--dry-run").splitlines()]
    assert [each["file"] for each in planned] == [
        "sums_a_space.json",
        "sums_a_nospace.json",
        "typos_0_as_given.json",
    ]
    assert not mock.seen and not mock.folder.exists()
    assert "Saved 3 captures" in run()
    assert [(seen["key"], seen["body"]) for seen in mock.seen] == [(KEY, each["body"]) for each in planned]
    assert "3 were already there" in run()
    assert run("--dry-run") == ""


@pytest.mark.parametrize("changed", [request("b", model="other"), replace(request("b"), bos=True)])
def test_a_folder_takes_no_captures_that_could_not_be_scored_with_its_own(mock, changed):
    mock.capture([request()])
    with pytest.raises(TwinLensError, match="from m without a BOS"):
        mock.capture([changed])
    assert len(mock.seen) == mock.capture([request("b")]) == 1


def test_a_bos_is_sent_unless_it_is_declined(mock, cli, tiny_folder, tmp_path):
    model = adding_bos(tiny_folder(), tmp_path / "Gemma-3-1B-pt")
    (tmp_path / "typos.csv").write_text("prompt,intermediate\nthe gardan,garden")
    command = ["lens", "capture", "--items", tmp_path / "typos.csv", "--model", model, "--base-url", mock.url]
    code, _, plain = cli(*command, "--hosted-model", "gemma-3-1b-it", "--out", tmp_path / "plain", "--no-bos")
    assert code == 0 and "two models" in plain
    code, _, said = cli(*command, "--hosted-model", "gemma-3-1b", "--out", mock.folder)
    assert code == 0 and "--bos" not in said and "two models" not in said
    ids = AutoTokenizer.from_pretrained(model).encode("the gardan")
    assert ids[0] == 0 and [seen["body"]["inputTokenIds"] for seen in mock.seen] == [ids[1:], ids]
    assert (
        json.loads((mock.folder / "typos_0_as_given.json").read_text())["_item"]["position"] == len(ids) - 1
    )
