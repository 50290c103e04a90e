"""The `twinlens` command: gathers the modules of `twinlens.commands`, and turns errors into messages."""

import errno
import importlib
import io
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

_INTERRUPTED = 130
_KEPT = "Finished work is kept, and the same command resumes."
_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), f"Free some space on that disk. {_KEPT}"),
    **dict.fromkeys((errno.EROFS, errno.EACCES), "Check its permissions, or choose another place."),
}


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not sys.stderr.isatty():  # a log cannot redraw a bar
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # tokens are of any script, whatever the locale holds
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(format="Note: %(message)s")
    try:
        with naming_missing_extras():
            app()
    except TwinLensError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error}. {_REMEDIES.get(error.errno or 0, '')}".strip())
    except (SystemExit, RuntimeError) as stop:
        # Typer turns Ctrl-C into an exit status, and DuckDB turns it into an error of its own.
        if stop.args not in ((_INTERRUPTED,), ("Query interrupted",)):
            raise
        print(f"Stopped. {_KEPT}", file=sys.stderr)
        sys.exit(_INTERRUPTED)


def _refuse(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
