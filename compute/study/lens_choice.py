"""Checking the lens, the layers and the tokens that a request names, before the model's weights are loaded."""

from compute.inputs.files import listed, shown
from compute.model.source import ModelSource
from compute.model.targets import target_ids
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from store.lens_methods import CHAINED
from store.tables.lenses import LOGIT_LENS


def known_lens(prepared: PreparedStudy, name: str) -> str:
    """Return a lens's name, after checking that it is the study's, the chained lens or the logit lens."""
    if name not in (names := list(dict.fromkeys([*prepared.lens_names, CHAINED, LOGIT_LENS]))):
        raise TwinLensError(
            f"There is no lens {shown(name)}. Choose from {listed(names)}, or add a [[lens]]."
        )
    return name


def lens_or_default(prepared: PreparedStudy, name: str | None) -> str:
    """Return a known lens's name or, for None, that of the study's first lens, or else of the logit lens."""
    return known_lens(prepared, name or [*prepared.lens_names, LOGIT_LENS][0])


def layers_of_lens(prepared: PreparedStudy, name: str) -> list[int]:
    """Return the layers at which a lens gives a token a direction of its own. The logit lens has all."""
    return list(range(prepared.source.n_layers)) if name == LOGIT_LENS else prepared.lens_blocks(name)


def choose_lens(prepared: PreparedStudy, name: str | None, band: tuple[int, int]) -> str:
    """Return the name of the lens to use, by default the study's first, and check that it covers
    every layer of the band.

    At a layer that it does not cover, a lens acts as the logit lens, whose results would then pass for its own.
    """
    name = lens_or_default(prepared, name)
    blocks, (first, last) = layers_of_lens(prepared, name), band
    if sum(first <= block <= last for block in blocks) <= last - first:
        requested = f"Layer {first} is" if first == last else f"The band {first} to {last} reaches"
        has_no_gaps = len(blocks) == blocks[-1] - blocks[0] + 1
        available = f"{blocks[0]} to {blocks[-1]}" if has_no_gaps else ", ".join(map(str, blocks))
        raise TwinLensError(
            f"{requested} outside the lens {name}, which has the layers {available}. Choose among those."
        )
    return name


def one_token(source: ModelSource, text: str) -> int:
    """Return the id of the single token that spells `text` after another word, or raise an error if there is none."""
    ids = target_ids(source, source.encode_target("The"), text) or ()
    if len(ids) != 1:
        pieces = f"is {len(ids)} tokens ({'|'.join(source.tokens(ids))})" if ids else "is no token"
        raise TwinLensError(f"{shown(text)} {pieces}, and a lens has directions for single tokens only.")
    return ids[0]
