"""`serve`: the dashboard."""

from typing import Annotated

import typer

from twinlens.console import DEFAULT_STORE, StoreOption

app = typer.Typer()

HostOption = Annotated[str, typer.Option(help="The address to listen on. The dashboard has no login.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port to listen on.")]


@app.command()
def serve(
    host: HostOption = "127.0.0.1", port: PortOption = 8501, store: StoreOption = DEFAULT_STORE
) -> None:
    """Serve the dashboard over the store."""
    from dashboard.server import start

    start(store, host, port)
