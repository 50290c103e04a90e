"""The command `twinlens lens capture`, which reads items through Neuronpedia's hosted lens and saves the replies."""

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from store.errors import TwinLensError
from store.model_names import same_model
from twinlens.console import DEFAULT_STORE, StoreOption, show_progress

KEY_VARIABLE = "NEURONPEDIA_API_KEY"


def capture(
    items: Annotated[list[Path], typer.Option(metavar="FILE", help="A file of lens items; repeat for more.")],
    model: Annotated[str, typer.Option(help="The hub id or folder whose tokenizer makes the token ids.")],
    hosted_model: Annotated[
        str, typer.Option(metavar="ID", help="The same model's id at Neuronpedia, such as qwen3.6-27b.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the responses.")] = Path(
        "lens-capture"
    ),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the requests, and send nothing.")] = False,
    base_url: Annotated[
        str, typer.Option(metavar="URL", help="Where the API is served.")
    ] = "https://www.neuronpedia.org",
    store: StoreOption = DEFAULT_STORE,
    bos: Annotated[
        bool,
        typer.Option(help="Begin each prompt with the BOS, if the tokenizer has one, as in the lens's fit."),
    ] = True,
) -> None:
    """Read items through Neuronpedia's hosted lens, and save the responses.

    Resumes where it stopped. An API key, if you have one, is taken from NEURONPEDIA_API_KEY.
    """
    from compute.experiments.lens import hosted
    from compute.lens.items.files import read_items
    from compute.lens.items.variants import variants

    service = hosted.Service(base_url, os.environ.get(KEY_VARIABLE, "").strip())
    sets = [path.stem for path in items]
    if twice := [name for name in sets if sets.count(name) > 1]:
        raise TwinLensError(
            f"Two item files are named {twice[0]!r}, and a file's name names its set. Rename one."
        )
    records = [item for path in items for item in read_items(path)]

    from compute.model.source import ModelSource  # slow to import, so the files are checked first

    source = ModelSource(model)
    encode = partial(source.encode, bos=bos)
    requests = [
        hosted.Request(each, hosted_model, source.adds_bos(bos))
        for item in records
        for each in variants(item, encode, source.decode)
    ]
    notice = partial(print, file=sys.stderr)
    if not same_model(model, hosted_model):
        notice(
            f"By their names, {source.name} and {hosted_model} are two models. Check that they share a tokenizer."
        )
    if dry_run:
        missing = hosted.unsaved(requests, out)
        for request in missing:
            print(json.dumps({"url": service.url, "file": request.file_name, "body": request.body}))
        notice(
            f"Would send {len(missing)} requests; {len(requests) - len(missing)} are already saved in {out}."
        )
        return
    with show_progress() as progress:
        sent = hosted.capture(requests, out, service, notice, progress)
    too_long = len(hosted.unsaved(requests, out))
    print(f"Saved {sent} captures in {out}; {len(requests) - sent - too_long} were already there.")
    if too_long:
        print(f"Left out as too long for the hosted model: {too_long} of {len(requests)}.")
