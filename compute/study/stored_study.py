"""Rebuilding a study from its stored run, so that the worker can do live jobs without the study's own files."""

from functools import cached_property

from compute.lens.stored import stored_lens
from compute.model.places import Place
from compute.model.source import Ids, ModelSource
from compute.sae.file import DictionaryFile
from compute.sae.sites import Placement
from compute.sae.source import find_copy, find_dictionary
from compute.study.file import Study
from compute.study.passages import Passage
from compute.study.prepared import PreparedStudy
from store.disk.runs import Manifest, Run
from store.disk.weights import kept_dictionaries, lens_entries, local_model, missing_weights
from store.errors import TwinLensError
from store.query.reader import Reader

_SHARED_SETTINGS = ("name", "seed", "sae", "concepts", "causal")
"""The parts of a study, besides its model, that a live job may use."""


class StoredStudy(PreparedStudy):
    """A study whose model and dictionaries are found from a stored run, and are refused unless
    their hashes match it.
    """

    def __init__(self, run: Run, manifest: Manifest) -> None:
        if obstacle := missing_weights(run):
            raise TwinLensError(obstacle)
        self._run, self._provenance = run, manifest.provenance
        model = manifest.study["model"]
        # A GPU's number means nothing on a worker's machine.
        model = model | {"device": "cpu" if model["device"] == "cpu" else "auto"}
        # Lenses are found through the provenance, and so is the BOS that they decided.
        if any("fit" not in entry for entry in lens_entries(run).values()):
            model |= {"bos": manifest.provenance["model"]["bos"]}
        shared = {name: manifest.study[name] for name in _SHARED_SETTINGS if name in manifest.study}
        super().__init__(Study.model_validate(shared | {"model": model}))

    @property
    def labelled(self) -> list[tuple[str, Ids]]:
        stored = Reader(self._run.root, self._run.name).query("SELECT concept, prompt FROM prompts").rows()
        return [(concept, self.ids_of(prompt)) for concept, prompt in stored]

    @property
    def corpus(self) -> list[Passage]:
        """The corpus's stored passages. They are read anew each time, since the run may grow while
        its model stays loaded.
        """
        sql = "SELECT passage, document, token_ids FROM corpus_passages ORDER BY passage"
        stored = Reader(self._run.root, self._run.name).query(sql).rows()
        return [Passage(passage, document, tuple(ids)) for passage, document, ids in stored]

    @property
    def lens_names(self) -> list[str]:
        return list(lens_entries(self._run))

    def lens_blocks(self, name: str) -> list[int]:
        if (entry := lens_entries(self._run).get(name)) is None:
            return super().lens_blocks(name)
        return (
            list(range(entry["fit"]["target_layer"]))
            if "fit" in entry
            else stored_lens(self._run, name).source_layers
        )

    @cached_property
    def source(self) -> ModelSource:
        recorded = self._provenance["model"]
        local = local_model(self._run) if recorded["revision"] is None else None
        location = str(local.folder) if local else recorded["name"]
        base_revision = self._provenance.get("base_model", {}).get("revision")
        source = ModelSource(location, recorded["revision"], base_revision)
        parts = source.identity | {"chat_template": self.template_hash_of(source)}
        if not self.study.model.chat:
            parts["bos"] = source.adds_bos(self.bos)
        if changed := [part for part, current in parts.items() if current != recorded[part]]:
            raise TwinLensError(
                f"The model {source.name} differs from the run's in its {' and '.join(changed)}. "
                "Restore its files, or run the study again."
            )
        return source

    @cached_property
    def dictionaries(self) -> dict[int, DictionaryFile]:
        if (sae := self.study.sae) is None:
            return {}
        folders = dict(zip(sae.layers, sae.folders or (), strict=False))
        files = {}
        for entry in self._provenance["dictionaries"]:
            layer, revision = entry["layer"], entry["revision"]
            k, centre = entry["k"], entry["centre"]
            if revision:
                files[layer] = find_dictionary(
                    sae.source, layer, k=k, revision=revision, folder=folders.get(layer), centre=centre
                )
            else:
                placement = Placement(*(Place(layer, entry[end]) for end in Placement._fields))
                files[layer] = find_copy(
                    str(kept_dictionaries(self._run)), entry["file"], placement, k, centre
                )
            if files[layer].id != entry["id"]:
                raise TwinLensError(
                    f"The dictionary for layer {layer} is now {files[layer].id}, and the run's was "
                    f"{entry['id']}. Run the study again."
                )
        return files
