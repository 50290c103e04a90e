"""The manual's commands, queries and Python, run as written and in order: with --full on the real models, else on
random ones that are wide and deep enough for its files and layers."""

import json
import re
import shlex
import shutil
from pathlib import Path

import httpx
import pytest

import twinlens
from compute.builtin import DATA
from tests.browser import serving
from tests.lens_studies import SUMS
from tests.tiny import save_model, tokenizer
from tools.notebooks import TUTORIALS

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
CONTENTS = README.read_text(encoding="utf-8").partition("## The manual")[2]
PAGES = [README, *(ROOT / page for page in re.findall(r"\]\((docs/[^)]+)\)", CONTENTS))]
MODELS = {
    "HuggingFaceTB/SmolLM2-135M": (
        "llama",
        {"hidden_size": 576, "num_hidden_layers": 28, "intermediate_size": 8},
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (
        "llama",
        {"hidden_size": 64, "num_hidden_layers": 30, "intermediate_size": 8},
    ),
    "openai-community/gpt2": (
        "gpt2",
        {"num_hidden_layers": 12, "hidden_size": 48, "num_attention_heads": 12},
    ),
    "EleutherAI/pythia-70m-deduped": ("gpt_neox", {"num_hidden_layers": 6}),
}
# These need the internet or a cluster, take an hour, or never end. Here they are only parsed.
ONLY_PARSED = re.compile(
    r"fetch|import ~|--ray|worker|lens capture(?!.*--dry-run)|Qwen|import captures|run smollm2"
)


def blocks():
    for page in PAGES:
        # Other tests run these: the architecture's blocks are new source files, and the tutorials need a real model.
        if page.name != "architecture.md" and page not in TUTORIALS:
            yield from re.findall(
                r"(?ms)^```(sh|python|sql|toml)\n(.*?)^```", page.read_text(encoding="utf-8")
            )


def save_stand_in(folder, architecture, shape):
    """The words that the manual swaps or attributes are single tokens, as they are for the real models."""
    words = tokenizer()
    words.add_tokens(
        [" France", " Germany", " Italy", " Spain", " Anna", " Tom", " Mary", " John", " Kate", " Paul"]
    )
    save_model(folder, architecture, initializer_range=0.02, vocab_size=len(words), **shape)
    if folder.name.endswith("Instruct"):
        words.chat_template = (
            "{% for each in messages %}{{ each.role }}: {{ each.content }}\n{% endfor %}assistant:\n"
        )
    words.save_pretrained(folder)


def write_the_readers_files():
    corpus = (DATA / "example/corpus.jsonl").read_text(encoding="utf-8").splitlines()
    lines = [" ".join(json.loads(line)["text"].split()) for line in corpus]
    Path("texts.txt").write_text("\n".join(lines), encoding="utf-8")
    for name, line in zip(("calibration.txt", "more.txt"), lines, strict=False):
        Path(name).write_text(line[:200], encoding="utf-8")
    Path("items.json").write_text(json.dumps(SUMS))
    shutil.copytree(DATA / "sentiment", "data/sentiment")


def run_line(cli, line, full):
    program, *arguments = shlex.split(line, comments=True) or [""]
    if program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    if program != "twinlens":
        return 0
    if ONLY_PARSED.search(line):
        arguments.append("--help")
    elif arguments[0] in ("serve", "demo"):
        with serving("twinlens-store", *arguments[1:], command=arguments[0]) as url:
            assert httpx.get(url, trust_env=False).is_success
        return 1
    elif not full and arguments[:2] == ["sae", "train"]:
        arguments += ["--tokens", "1600", "--width", "64"]
    elif not full and arguments[:2] == ["lens", "fit"]:
        arguments += ["--max-tokens", "18"]
    code, _, error = cli(*arguments)
    assert code == 0, f"{line}\n{error}"
    return 1


def test_the_documented_commands_work(cli, full, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TWINLENS_STORE", raising=False)
    if not full:
        for name, (architecture, shape) in MODELS.items():
            save_stand_in(request.getfixturevalue("hub").root / name, architecture, shape)
    write_the_readers_files()
    commands, names = 0, {}  # a block may go on from the one before it
    for language, text in blocks():
        if language == "sh":
            commands += sum(run_line(cli, line, full) for line in text.replace("\\\n", "").splitlines())
        elif language == "python":
            exec(text, names)
        elif language == "sql":
            assert len(twinlens.open().sql(text)), text
        elif text.startswith("# "):  # a whole file, named by its first line
            Path(text.partition("\n")[0].removeprefix("# ")).write_text(text, encoding="utf-8")
    assert commands > 20 and {"demo", "my-test", "mine", "my-study", "gpt2-features"} <= set(
        twinlens.open().runs()
    )


def test_the_readme_lists_each_page_once():
    assert sorted(PAGES[1:]) == sorted(ROOT.glob("docs/**/*.md"))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', text):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
