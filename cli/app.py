"""The `lowlight` program: gathers the commands and turns bad input into one line."""

import sys
from importlib import import_module
from pkgutil import iter_modules

import typer

from ..common.errors import LowlightError
from . import commands

app = typer.Typer(
    help="Brighten dark photos, and build, train and measure the models that do it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in iter_modules(commands.__path__):
    app.command(module.name.replace("_", "-"))(import_module(f"{commands.__name__}.{module.name}").command)


def main() -> None:
    try:
        app(prog_name="lowlight")
    except (LowlightError, OSError) as error:
        sys.exit(f"error: {error}")
