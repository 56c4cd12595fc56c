"""Tells whether modules are still as they were, so that what was planned from them may be used again."""

import sys
from collections.abc import Collection, Iterable
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from torch import Tensor, nn

from ..common.torch_internals import tables_of, weights_of

_form = attrgetter("shape", "dtype", "is_cpu")


class Snapshot:
    """Of the class, attributes, children, hooks and weights of these modules and their descendants, by identity.

    The values in a weight are not part of it, since they are read on every call.
    """

    def __init__(self, roots: Iterable[nn.Module]) -> None:
        self.modules = list(dict.fromkeys(module for root in roots for module in root.modules()))
        self.weights = [weight for module in self.modules for weight in weights_of(module)]
        self._filled: list[Collection[Any]] = []
        self._empty: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._items: list[Any] = []
        self._state = self._describe()
        for module in self.modules:
            self.watch(*tables_of(module), *(value for value in vars(module).values() if type(value) is list))

    def watch(self, *containers: Any) -> None:
        """Add the items of lists, or the values of mappings."""
        for container in containers:
            if not container:
                self._empty.append(container)
                continue
            self._filled.append(live := container if type(container) is list else container.values())
            self._sizes.append(len(live))
            self._items.extend(live)

    def watch_code_of(self, kinds: Iterable[type]) -> None:
        """Add the methods of these classes and their bases, and the globals of the files that define them."""
        classes = {base for kind in kinds for base in kind.__mro__} - set(nn.Module.__mro__)
        files = {kind.__module__ for kind in classes} & sys.modules.keys()
        self.watch(*map(vars, classes), *(vars(sys.modules[file]) for file in files - {"__main__"}))

    def holds(self) -> bool:
        # These loops all run in C. In Python they would take as long as planning again.
        if any(self._empty) or list(map(len, self._filled)) != self._sizes or self._describe() != self._state:
            return False
        return all(map(is_, chain.from_iterable(self._filled), self._items))

    def _describe(self) -> tuple[list[Any], ...]:
        """Assigning to a weight's `.data`, as `to()` does, keeps its identity."""
        return list(map(type, self.modules)), list(map(_form, self.weights)), list(map(Tensor.stride, self.weights))
