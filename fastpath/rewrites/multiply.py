from torch import Tensor

from ...blocks.multiply import Multiply
from ..table import rewrites


@rewrites(Multiply)
class FastMultiply(Multiply):
    """No faster by itself. It states the formula that `fusion.py` relies on, so that this is checked."""

    def forward(self, x: Tensor, factor: Tensor) -> Tensor:
        return x * factor
