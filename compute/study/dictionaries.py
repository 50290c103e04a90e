"""The dictionaries that a study declares, found and checked against its model."""

from compute.sae.file import DictionaryFile
from compute.sae.source import find_dictionary
from compute.study.inputs import StudyInputs
from store.errors import TwinLensError


def find_dictionaries(inputs: StudyInputs) -> dict[int, DictionaryFile]:
    if (sae := inputs.study.sae) is None:
        return {}
    for layer in sae.layers:
        inputs.source.check_layer(layer)
    folders = dict(zip(sae.layers, sae.folders or (), strict=False))
    found = {}
    for layer in sorted(sae.layers):
        found[layer] = find_dictionary(
            inputs.study.location(sae.source),
            layer,
            k=sae.k,
            revision=sae.revision,
            folder=folders.get(layer),
            centre=sae.centre,
        )
        if found[layer].d_model != inputs.source.d_model:
            raise TwinLensError(
                f"The dictionary for layer {layer} in {sae.source!r} reads residuals of width "
                f"{found[layer].d_model}, but {inputs.source.name} has width {inputs.source.d_model}. "
                "Use one that was trained on this model; `twinlens sae train` makes one."
            )
    return found
