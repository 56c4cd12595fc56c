"""The rewrite for each exact type of module, and what is known of a module once it has been rewritten.

A rewrite returns a stand-in: a shallow copy that shares the module's weights. A network keeps its stand-ins for as
long as its modules are unchanged, but drops any attribute that one of them gains during a call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from ..blocks import Block
from ..common.torch_internals import children, is_intercepted, shallow_copy

Rewrite = TypeVar("Rewrite", bound=Callable[..., Any])

# By type: the `forward` that the rewrite was written for, and the rewrite.
REWRITES: dict[type, tuple[Callable[..., Any], Callable[[Any], nn.Module]]] = {}


def rewrites(*kinds: type[nn.Module]) -> Callable[[Rewrite], Rewrite]:
    """Decorates the subclass that stands in for these types, or a function from a module to its stand-in."""

    def register(rewrite: Any) -> Any:
        for kind in kinds:
            REWRITES[kind] = kind.forward, rewrite
        return rewrite

    return register


def is_reusable(module: nn.Module) -> bool:
    """Whether its stand-in may serve several calls. A plugin's function might compute something from the weights."""
    rewrite = REWRITES.get(type(module), (None, None))[1]
    return rewrite is None or isinstance(rewrite, type) or rewrite.__module__.startswith(f"{__package__}.")


def rewrite_children_of(*kinds: type[nn.Module]) -> None:
    """For types whose own `forward` is fast enough. It must set no attribute, and change no input."""
    for kind in kinds:
        rewrites(kind)(kind)


def rewritten(module: nn.Module) -> Any:
    """A stand-in for one call of `module`; or the module itself, if it is unknown or has been tampered with."""
    kind = type(module)
    if is_intercepted(module):
        return module
    if kind in REWRITES:
        forward, rewrite = REWRITES[kind]
        if kind.forward is not forward:
            return module
        return stand_in(rewrite, module) if isinstance(rewrite, type) else rewrite(module)
    return stand_in(kind, module) if isinstance(module, Block) and module.local else module


def stand_in(kind: type[nn.Module], module: nn.Module, **attributes: Any) -> Any:
    """`module` as an instance of `kind`, with its children rewritten and these attributes replaced."""
    parts, pure, margins = {}, True, []
    for name, child in children(module).items():
        parts[name] = part = None if child is None else rewritten(child)
        if part is not None:
            pure = pure and is_pure(part)
            margins.append(margin_of(part) if vars(part).get("scale", 1) == 1 else None)
    if isinstance(module, Block):
        margin = attributes.get("reach", module.reach) if module.local and module.size_multiple == 1 else None
    else:
        margin = 0 if isinstance(module, (nn.Sequential, nn.ModuleList)) else None
    if margins and margin is not None:  # a child may have been swapped for one that sees further than was declared
        margin = None if None in margins else max(margin, sum(filter(None, margins)))
    attributes["_is_pure"], attributes["_margin"] = pure, margin
    return shallow_copy(module, kind, parts, parts | attributes)  # as attributes, children are found sooner


def is_pure(module: nn.Module) -> bool:
    """Whether it and all its descendants are stand-ins, so that no code of a stranger's runs inside it."""
    return vars(module).get("_is_pure", False)


def margin_of(module: nn.Module) -> int | None:
    """The rows that it needs on each side of a band, or None if it must see the whole map."""
    return vars(module).get("_margin")
