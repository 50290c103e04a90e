"""Every stage and analysis that is declared. Importing this checks that each name in them exists."""

from compute.pipeline.plan import checked
from compute.pipeline.stages import Analysis, Stage
from compute.running.summaries import analyses
from store.declared import declared_in

STEPS: list[Stage | Analysis] = checked([*declared_in("compute.experiments", Stage), *analyses()])
