"""Spaces that seem to be out of place between a prompt and its answer, for those who never see `check`."""

from store.query.reader import Reader


def glued(reader: Reader, name: str, tasks: str) -> list[str]:
    """`tasks` is SQL with a row for each task: the column `name`, `task`, `tokens`, `target` and `foil`."""
    sql = f"""
    SELECT {name}, min(task), count(*) FROM ({tasks})
    WHERE regexp_matches(tokens[-1], '[A-Za-z]$')
      AND (regexp_matches(target, '^[A-Za-z0-9]') OR regexp_matches(foil, '^[A-Za-z0-9]'))
    GROUP BY ALL ORDER BY ALL"""
    ending = (
        f"SELECT {name}, min(task), count(*) FROM ({tasks}) WHERE tokens[-1] = ' ' GROUP BY ALL ORDER BY ALL"
    )
    return [
        f"In {own}, {n} prompt(s) end in a space, as that of task {task} does. Models seldom see one as a token of its "
        "own, so move it to the start of the target."
        for own, task, n in reader.query(ending).rows()
    ] + [
        f"In {own}, {n} task(s) have a target or foil with no leading space, as task {task} has. It is scored as the "
        "end of the prompt's last word. If it is a new word, begin it with a space."
        for own, task, n in reader.query(sql).rows()
    ]
