"""How long work tells its caller where it stands."""


class Progress:
    """Reports nothing. The CLI draws bars in a subclass."""

    def start(self, label: str, total: int) -> None:
        """A new piece of work of `total` steps begins."""

    def advance(self, steps: int = 1) -> None:
        """Steps of the current piece are done."""


SILENT = Progress()
