"""The tensor ops of a call and the bytes that they move. Counting needs no GPU.

A dispatch mode turns the CPU's own kernels off, so these are the ops that a GPU would be given. Among the
launches, one of our fused ops counts as the kernels of its Triton backend. An op of PyTorch's counts as one, though it
may start several: a convolution's backward pass starts one for each gradient.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from ..common.torch_internals import TorchDispatchMode
from ..kernels.registration import LAUNCHES
from .cases import Case
from .selection import SUITES

HEADER = ("case", "contender", "ops", "launches", "MB", "most frequent")
# Beside views, these start no kernel.
_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


class OpCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.ops: Counter[str] = Counter()
        self.launches = self.bytes = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        name, outputs = op.overloadpacket.__name__, list(_tensors(result))
        if not op.is_view and name not in _FREE and (tensors := [*_tensors(args), *outputs]):
            self.ops[name] += 1
            self.launches += LAUNCHES[name](*args) if op.namespace == "lowlight" else 1
            self.bytes += sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in tensors)
        return result


def count_cases(cases: Sequence[Case], rivals: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Rows for `HEADER`. Of the rivals, only eager PyTorch shows its ops."""
    for case in cases:
        for contender in ("lowlight", "eager") if "eager" in rivals else ("lowlight",):
            run = SUITES[case.suite].prepare(case, contender)[0]
            with OpCounter():
                run()  # a first step also makes the optimiser's state and the plan for the weights
            with OpCounter() as counter:
                run()
            frequent = ", ".join(f"{count} {name}" for name, count in counter.ops.most_common(3))
            title = f"{case.name} {case.mode} {'x'.join(map(str, case.shape))}"
            counts = f"{counter.ops.total():,}", f"{counter.launches:,}"
            yield title, contender, *counts, f"{counter.bytes / 1e6:,.1f}", frequent


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
