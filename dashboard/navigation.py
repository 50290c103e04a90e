"""The dashboard's pages, and the questions under which the sidebar lists them.

The pages about a whole run or store are declared here. An experiment declares its own in its `navigation.py`.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from store.declared import declared_by_experiments


@dataclass(frozen=True)
class Page:
    """One page's entry in the navigation."""

    name: str
    """The page's URL path, which users' links rely on. Its script is `app_pages/<name>.py`."""
    title: str
    question: str
    """The sidebar's link to the page. Pages with the same question share one link, and link to each other."""
    order: int
    """Pages are listed with the lowest order first, and each question takes the place of its first page."""
    shared_keys: tuple[str, ...] = ()
    """The URL parameters that a link to another page keeps, if that page lists them too."""
    is_listed: bool = True
    """Whether the navigation links to it. Otherwise only links to one of its subjects do."""

    @cached_property
    def script(self) -> Path:
        """The file that Streamlit runs to draw the page, in the shared `app_pages` folder or in an experiment's."""
        scripts = list(Path(__file__).parent.glob(f"**/app_pages/{self.name}.py"))
        if len(scripts) != 1:
            raise ValueError(
                f"the page {self.name!r} needs one script app_pages/{self.name}.py, and has {len(scripts)}"
            )
        return scripts[0]


_SHARED_PAGES = (
    Page("overview", "Overview", "What was found?", 0),
    Page("claim", "Claim", "What was found?", 1, is_listed=False),
    Page("workbench", "Workbench", "What if I edit my prompt?", 200, shared_keys=("layer", "feature")),
    Page("jobs", "Jobs", "What if I edit my prompt?", 201),
    Page("sql", "SQL", "Can I query the rows?", 210),
    Page("runs", "Runs", "How was it made?", 220),
    Page("compare", "Compare runs", "How was it made?", 221),
)


@cache
def all_pages() -> dict[str, Page]:
    """Return every page by its name, in the order of the navigation."""
    pages = [*_SHARED_PAGES, *declared_by_experiments("dashboard", "navigation", Page)]
    return {page.name: page for page in sorted(pages, key=lambda page: page.order)}


def pages_by_question() -> dict[str, list[Page]]:
    """Return the pages that answer each of the sidebar's questions, in the order of the navigation."""
    questions: dict[str, list[Page]] = {}
    for page in all_pages().values():
        if page.is_listed:
            questions.setdefault(page.question, []).append(page)
    return questions
