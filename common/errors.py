"""The error that users see, and helpers that word it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class LowlightError(ValueError):
    """Bad input. The message names the cause, and the command line prints it without a traceback."""


@contextmanager
def blamed(place: object) -> Iterator[None]:
    """Begin the message of any LowlightError raised inside with the file, node or key that it is about."""
    try:
        yield
    except LowlightError as error:
        raise LowlightError(f"{place}: {error}") from error


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, with the nearest spelling or else the choices."""
    choices = sorted(known)
    if close := get_close_matches(str(name).lower(), choices, n=1):
        return f"unknown {kind} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {kind} {name!r}; " + (f"choose from {', '.join(choices)}" if choices else "there are none")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise LowlightError(f"this needs {module} ({error}); install it with: pip install '.[{extra}]'") from error
