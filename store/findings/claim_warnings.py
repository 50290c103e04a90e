"""Telling which claims a warning is about, so that a page can show it beside them."""

from collections.abc import Callable

from store.findings.claim_kinds import Row


class AboutNames(str):
    """The text of a warning that concerns only the claims of some names, such as those of one test."""

    names: frozenset[str]
    """The claims' names or, where claims of one name differ in this respect, their ids."""
    job: str | None
    """The live job that made those claims, or None for the study's."""


def about(text: str, *names: str, job: str | None = None) -> str:
    """Return a warning's text, marked as concerning only the claims that have one of these names or ids."""
    warning = AboutNames(text)
    warning.names, warning.job = frozenset(names), job
    return warning


def may_concern(warning: str, claim: Row) -> bool:
    """Tell whether a warning names this claim, or names none."""
    return not isinstance(warning, AboutNames) or (
        not warning.names.isdisjoint((claim["name"], claim["claim"])) and claim["job"] == warning.job
    )


def from_sources(*sources: str) -> Callable[[Row], bool]:
    """Return a test of whether a claim comes from one of these sources, for `Check.is_about`."""
    return lambda claim: claim["source"] in sources
