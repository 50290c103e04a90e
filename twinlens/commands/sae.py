"""The command `twinlens sae train`, which trains sparse autoencoders or transcoders for a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from store.errors import TwinLensError
from twinlens.console import DEFAULT_STORE, StoreOption, show_progress

app = typer.Typer(name="sae", help="Sparse-autoencoder dictionaries.", no_args_is_help=True)


@app.command()
def train(
    model: Annotated[str, typer.Option(help="A hub id or a folder.")],
    layers: Annotated[str, typer.Option(help="Zero-based layers, such as 4,15,27.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets one folder for each layer.")],
    text: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="UTF-8, one document a line. Default: the model's own samples."),
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(min=1, help="Tokens to use. Default: the whole text, or 200,000 sampled.")
    ] = None,
    width: Annotated[int | None, typer.Option(help="Features. Default: 4 times the model's width.")] = None,
    k: Annotated[int, typer.Option(help="Active features a token.")] = 32,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="For samples, split and training.")] = 0,
    bos: Annotated[bool, typer.Option(help="Begin each passage with the BOS token.")] = False,
    dtype: Annotated[str, typer.Option(help="The model's: float32, bfloat16 or float16.")] = "float32",
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    site: Annotated[
        str, typer.Option(help="resid, attn or mlp for that output; transcoder for one of the MLP.")
    ] = "resid",
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Train TopK dictionaries for a model that has none. After an interruption, run it again to finish."""
    numbers = _parse_layers(layers)

    from compute.model.source import ModelSource
    from compute.sae.train import Recipe, train_dictionaries

    recipe = Recipe(text=text, tokens=tokens, width=width, k=k, seed=seed, bos=bos, dtype=dtype, site=site)
    source = ModelSource(model)
    if notice := source.bos_notice(bos):
        print(notice, file=sys.stderr)
    with show_progress() as progress:
        results = train_dictionaries(source, numbers, out, recipe, device, progress)
    for layer, folder, features, quality, reused in results:
        share = quality.variance_explained
        explained = "undefined" if share is None else f"{share:.1%}"
        print(
            f"Layer {layer}: held-out variance explained {explained} ({quality.held_out_tokens:,} tokens); "
            f"{quality.dead_features:,} of {features:,} features dead. "
            f"{'Already in' if reused else 'Written to'} {folder}"
        )


def _parse_layers(layers: str) -> list[int]:
    try:
        return [int(part) for part in layers.split(",")]
    except ValueError as error:
        raise TwinLensError(
            f"--layers {layers!r} must be whole numbers with commas, such as 4,15,27."
        ) from error
