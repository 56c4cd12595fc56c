"""The `lowlight` program: gathers the commands and turns bad input into one line."""

import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from ..common.errors import LowlightError
from . import commands

app = typer.Typer(
    help="Brighten dark photos, and build, train and measure the models that do it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in iter_modules(commands.__path__):
    app.command(module.name.replace("_", "-"))(import_module(f"{commands.__name__}.{module.name}").command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"lowlight {version('lowlight')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="lowlight")
    except (LowlightError, OSError) as error:
        sys.exit(f"error: {error}")
