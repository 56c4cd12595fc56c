"""What a block tells the graph builder about itself."""

from collections.abc import Callable, Sequence
from fractions import Fraction

from torch import Tensor, nn

from ..common.errors import LowlightError
from ..kernels.layers import in_bands, inferring


class Block(nn.Module):
    """Base of the zoo's blocks. The constructor's first argument is the input's channel count, or a list of
    them if `forward` takes several inputs; the others are the block's options in a recipe.

    Attributes:
        out_channels: channels of the output.
        scale: the output's size over the first input's, or None if the output has a fixed size.
        reach: how many pixels of the first input, on each side, one output pixel depends on, whole-image
            statistics aside. None means unknown, and a model with such a block cannot run in tiles.
        local: a promise that `forward` asks nothing about the whole image, keeps no state and changes no input.
            On a CPU such a block may be called on one band of rows after another.
        reads_planes: a hint that on a CPU it is fastest on inputs that are not channels_last.
    """

    local = False
    reads_planes = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "forward" in vars(cls) and "local" not in vars(cls):
            cls.local = False  # the parent's promise was about another `forward`

    def __init__(self, out_channels: int, reach: int | None = None, scale: Fraction | int | None = 1) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.reach = reach
        self.scale = scale

    def pointwise(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`function(*inputs)`, for one that treats each pixel by itself. On a CPU it runs in bands."""
        return in_bands(function, inputs, inputs[0][:1].numel(), 0) if inferring(*inputs) else function(*inputs)


def fuses(module: nn.Module, x: Tensor) -> bool:
    """Whether `module` may skip its parts, or call them on bands: not if a hook waits for what they see."""
    if not inferring(x) or nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return False
    parts = list(module._modules.values())
    for part in parts:  # several times as fast as `modules()`
        if part is not None:
            if part._forward_hooks or part._forward_pre_hooks:
                return False
            parts += part._modules.values()
    return True


def same_channels(in_channels: Sequence[int]) -> int:
    """The one channel count that all inputs must share."""
    if len(set(in_channels)) != 1:
        raise LowlightError(f"the inputs need equal channel counts, but have {', '.join(map(str, in_channels))}")
    return in_channels[0]


def odd(kernel: int) -> int:
    """An even kernel has no centre, and would shift the picture."""
    if kernel < 1 or kernel % 2 == 0:
        raise LowlightError(f"a kernel size must be odd and positive, not {kernel}")
    return kernel


def positive(**counts: float) -> None:
    for name, count in counts.items():
        if count <= 0:
            raise LowlightError(f"{name} must be positive, not {count}")
