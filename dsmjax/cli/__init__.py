"""The `dsmjax` command. Each subcommand imports JAX only once it runs, so `--help` is quick."""

import atexit
import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from dsmjax import __version__

from . import figures, predict, sweeps
from .cache import replace_damaged_entries
from .options import NUMBERS_HELP
from .pipes import escape_unencodable

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (sweeps.curve, sweeps.complexity, sweeps.simulate, figures.figures):
    app.command(epilog=NUMBERS_HELP)(command)
app.command()(predict.predict)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Learning curves of denoising score matching with random features."""
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and turn anything that the user can put right into one line."""
    escape_unencodable()
    _keep_compiled_programs()
    atexit.register(gc.freeze)  # Collecting JAX's objects on the way out takes a quarter second.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            replace_damaged_entries()
            return app(arguments, prog_name="dsmjax", standalone_mode=False) or 0
    except typer.Abort:
        return 130
    except typer.TyperException as error:
        _say(f"error: {error.format_message()}")
    except (ValueError, OSError) as error:
        _say(f"error: {error}")
    return 2


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _keep_compiled_programs() -> None:
    """Point JAX's persistent cache at a per-user folder, unless the user has set their own."""
    import platformdirs

    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # Without a folder, every run compiles.
            folder = platformdirs.user_cache_dir("dsmjax", ensure_exists=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
