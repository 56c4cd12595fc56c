"""Captures the tensor ops and kernel launches of one call as a straight-line function, as a CUDA graph does on a GPU.

On a small image, most of a call is otherwise the Python that checks tensors and chooses kernels. The function makes
its maps anew and reads the live weights each time. It holds for the shapes and strides that it was captured with.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from .native import bindings

Function = Callable[[Tensor], Sequence[Tensor]]

# What Python may learn of a tensor. Anything else, such as `item()`, could lead it another way on the next call.
_METADATA = {
    "shape", "size", "stride", "ndim", "dim", "numel", "__len__", "is_contiguous", "dtype", "is_floating_point",
    "device", "is_cpu", "is_cuda", "layout", "requires_grad", "promote_types",
}  # fmt: skip
_SHAPED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "repeat_interleave"}
_CONVERSIONS = {"contiguous", "to", "float"}


def capture(function: Function, x: Tensor, weights: Iterable[Tensor]) -> tuple[Sequence[Tensor], Function | None]:
    """`function(x)`, and its captured form. That is None if it reads a value in Python, or a tensor from elsewhere."""
    with _Capture(x, weights) as mode:
        outputs = function(x)
    return outputs, mode.as_function(outputs)


class _Capture(TorchFunctionMode):
    """Writes a line for each op. The lines hold only numbered names: v for a tensor made here, c for a constant."""

    def __init__(self, x: Tensor, weights: Iterable[Tensor]) -> None:
        self._constants: dict[str, Any] = {"threads": torch.get_num_threads}
        self._names = WeakTensorKeyDictionary({weight: self._constant(weight) for weight in weights} | {x: "v0"})
        self._lines: list[str] = []
        self._last_line = {"v0": 0}  # that needs each tensor
        self._is_complete = True

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name in _METADATA or (name in _CONVERSIONS and result is args[0]):
            return result
        if function is bindings().run_on_cpu:
            kernel = self._constant(getattr(bindings().extension.cpu, args[0]))
            self._lines.append(f"{kernel}(threads(), {', '.join(self._source(x, as_view=True) for x in args[1:])})")
            return result
        arguments = [*map(self._source, args), *(f"{key}={self._source(value)}" for key, value in kwargs.items())]
        call = f"{self._constant(function)}({', '.join(arguments)})"
        if name in _SHAPED_BY_VALUES or (name == "__getitem__" and any(_tensors_in(args[1]))):
            self._is_complete = False
        self._lines.append(call if name == "__setitem__" else f"{self._target(result)} = {call}")
        return result

    def as_function(self, outputs: Sequence[Tensor]) -> Function | None:
        self._lines.append(f"return {self._source(list(outputs))}")
        if not self._is_complete:
            return None
        for name, line in self._last_line.items():
            self._lines[line] += f"; del {name}"
        exec("def captured(v0):\n    " + "\n    ".join(self._lines), self._constants)
        return self._constants.pop("captured")

    def _constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def _source(self, value: Any, as_view: bool = False) -> str:
        if isinstance(value, Tensor):
            name = self._names.get(value, "")
            self._is_complete &= bool(name)
            if name in self._last_line:
                self._last_line[name] = len(self._lines)
            if as_view:  # only the address changes from call to call
                return f"({name}.data_ptr(), {', '.join(map(self._constant, bindings().view(value)[1:]))})"
            return name
        if not any(_tensors_in(value)):
            return self._constant(value)
        items = "".join(f"{self._source(item, as_view)}, " for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"

    def _target(self, result: Any) -> str:
        if isinstance(result, (list, tuple)):
            return f"[{', '.join(map(self._target, result))}]"
        if not isinstance(result, Tensor):
            self._is_complete = False
            return "_"
        if result in self._names:  # it was changed in place
            return "_"
        name = self._names[result] = f"v{len(self._last_line)}"
        self._last_line[name] = len(self._lines)
        return name


def _tensors_in(value: Any) -> Iterator[bool]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors_in(item)
    yield isinstance(value, Tensor)
