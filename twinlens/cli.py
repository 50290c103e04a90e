"""The `twinlens` command: gathers the modules of `twinlens.commands`, and turns errors into messages."""

import importlib
import logging
import os
import pkgutil
import sys

import typer

from store.errors import TwinLensError
from twinlens import commands
from twinlens.extras import naming_missing_extras

app = typer.Typer(
    help="Does what can be read in a language model's residual stream also drive its behaviour?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not sys.stderr.isatty():  # a log cannot redraw a bar
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logging.basicConfig(format="Note: %(message)s")
    try:
        with naming_missing_extras():
            app()
    except (TwinLensError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
