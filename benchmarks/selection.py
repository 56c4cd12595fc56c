"""From the command line's words to cases."""

import re
from collections.abc import Sequence
from types import ModuleType

import torch

from ..common.errors import LowlightError, unknown
from ..models.recipe import shipped_recipes
from . import inference_suite, kernel_suite, training_suite
from .cases import Case

SUITES: dict[str, ModuleType] = {"kernels": kernel_suite, "inference": inference_suite, "training": training_suite}
QUICK = ("kernels:loop:paper:forward", "kernels:curve:paper:forward", "inference:lumen:paper")
_SHAPE = re.compile(r"[1-9]\d{0,4}(x[1-9]\d{0,4}){3}")
_DTYPES = ("float32", "bfloat16", "float16")
_SIZES = ("small", "thumbnail", "paper", "odd", "large")


def select(selectors: Sequence[str], device: torch.device) -> list[Case]:
    """A selector is a suite, then any of its cases, shapes, modes and dtypes: `kernels:loop,curve:large:forward`."""
    return list(dict.fromkeys(case for selector in selectors or QUICK for case in _cases(selector, device)))


def _cases(selector: str, device: torch.device) -> list[Case]:
    title, *words = re.split(r"[:,]", selector)
    if title == "all":
        return [case for title in SUITES for case in _cases(":".join([title, *words]), device)]
    if title not in SUITES:
        raise LowlightError(unknown("suite", title, [*SUITES, "all"]))
    suite = SUITES[title]
    files = [word for word in words if word.endswith((".yaml", ".yml", ".safetensors"))]
    names = suite.names() if title == "kernels" else [*shipped_recipes(), *files]
    known = [*names, *suite.MODES, *_SIZES, *_DTYPES]
    if title == "kernels":
        known.append("channels_last")
    for word in words:
        if word not in known and not _SHAPE.fullmatch(word):
            raise LowlightError(f"{selector}: {unknown('word', word, known)} (a shape is written 1x3x400x600)")

    def among(choices: Sequence[str]) -> list[str]:
        return [word for word in words if word in choices]

    given = [tuple(map(int, word.split("x"))) for word in words if _SHAPE.fullmatch(word)]
    if title != "kernels" and any(shape[1] != 3 for shape in given):
        raise LowlightError(f"{selector}: a model's input has 3 channels")
    return [
        Case(title, name, mode, shape, device, dtype, "channels_last" in words)
        for name in among(names) or suite.names()
        for shape in [_shape(suite, name, size, device) for size in among(_SIZES) or ([] if given else _SIZES)] + given
        for mode in among(suite.MODES) or suite.MODES
        for dtype in [getattr(torch, word) for word in among(_DTYPES)] or [None]
    ]


def _shape(suite: ModuleType, name: str, size: str, device: torch.device) -> tuple[int, ...]:
    shapes = suite.shapes(name, device)
    return (*shapes["small"][:2], 120, 160) if size == "thumbnail" else shapes[size]
