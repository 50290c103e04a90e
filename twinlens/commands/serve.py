"""`serve`: the dashboard."""

from typing import Annotated

import typer

from twinlens.console import DEFAULT_STORE, StoreOption

app = typer.Typer()

HostOption = Annotated[str, typer.Option(help="The address to listen on. The dashboard has no login.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port to listen on.")]
ReadOnlyOption = Annotated[bool, typer.Option("--read-only", help="Switch live jobs off, and write nothing.")]


@app.command()
def serve(
    host: HostOption = "127.0.0.1",
    port: PortOption = 8501,
    read_only: ReadOnlyOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Serve the dashboard over the store."""
    from contextlib import nullcontext
    from importlib.util import find_spec

    from compute.live.supervisor import supervising
    from dashboard.server import start

    with nullcontext() if read_only or not find_spec("torch") else supervising(store):
        start(store, host, port, read_only)
