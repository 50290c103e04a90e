"""Warnings about a request's tasks that are shown with its results, for users who never ran `twinlens check`."""

from store.findings.claim_warnings import about
from store.query.reader import Reader


def task_warnings(reader: Reader, source: str, tasks: str) -> list[str]:
    """Warn of prompts that end in a space, and repeat the warnings that were stored when the tasks were read.

    `source` is the kind of request, such as `test`. `tasks` is a query with a row for each task, and with the columns
    `task`, `tokens`, and one named `source`'s value that holds the request's name.
    """
    ending = f"SELECT {source}, min(task), count(*) FROM ({tasks}) WHERE tokens[-1] = ' ' GROUP BY ALL ORDER BY ALL"
    stored = "SELECT name, warning FROM input_warnings WHERE source = ? ORDER BY ALL"
    spaces = [
        (
            name,
            f"some prompts end in a space ({n} in all), as that of task {task} does. Models seldom see one as a token "
            "of its own, so move it to the start of the target.",
        )
        for name, task, n in reader.query(ending).rows()
    ]
    return [
        _named(name, text, reader.job) for name, text in [*spaces, *reader.query(stored, [source]).rows()]
    ]


def of_live_tasks(reader: Reader) -> list[str]:
    """Repeat the warnings that were stored with the tasks of a run's live claims. A reader of one job gets none."""
    sql = """SELECT DISTINCT name, warning, job FROM live_input_warnings
             SEMI JOIN live_claim_settings USING (job, name) ORDER BY ALL"""
    return [] if reader.job else [_named(*row) for row in reader.query(sql).rows()]


def _named(name: str, text: str, job: str | None) -> str:
    return about(f"In {name}, {text[:1].lower()}{text[1:]}", name, job=job)
