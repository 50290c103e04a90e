"""The commands `serve` and `demo`, which start the dashboard."""

from typing import Annotated

import typer

from twinlens.console import DEFAULT_STORE, StoreOption

app = typer.Typer()

HostOption = Annotated[str, typer.Option(help="The address to listen on. The dashboard has no login.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port to listen on.")]
ReadOnlyOption = Annotated[
    bool, typer.Option("--read-only", help="Switch live jobs, labels and notes off, and write nothing.")
]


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

    from compute.running.live.supervisor import supervising
    from dashboard.server import start
    from store.disk.migrations.opening import store_to_read

    root = store_to_read(store, leave_untouched=read_only)
    read_only = read_only or root != store  # what is written to a temporary copy would be lost
    with nullcontext() if read_only or not find_spec("torch") else supervising(root):
        start(root, host, port, read_only)


@app.command()
def demo(host: HostOption = "127.0.0.1", port: PortOption = 8501, store: StoreOption = DEFAULT_STORE) -> None:
    """Copy the shipped results into the store as the runs `demo` and `demo-1.7b`, and serve them. Needs no model."""
    from compute.published.shipped import STUDIES, install_demo

    for name in STUDIES:
        if not install_demo(store, name):
            print(
                f"{store} already has a run {name}, which is kept. `twinlens rm {name}` makes way for a fresh copy."
            )
    serve(host, port, False, store)
