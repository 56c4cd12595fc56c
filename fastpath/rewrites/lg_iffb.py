from typing import Any

from torch import Tensor

from ...blocks import LGIFFB
from ..batched_weights import Placement, add_merged_conv, can_merge
from ..convolution import FastConv, conv_of_concat, write_nchw
from ..native import empty, is_cpu_inference, launch
from ..table import rewrites

_KERNEL_SIDES = (1, 3, 5, 7)


@rewrites(LGIFFB)
class FastLGIFFB(LGIFFB):
    reads_nchw = True

    def merge_convs(self) -> None:
        """The scales become one dense convolution, and the two shuffles of channels become part of `splice`."""
        *scales, widen, _, splice, _ = convs = self._local_convs()
        if not (_are_as_built(convs, self.quarter) and can_merge(*scales, widen, splice)):
            return
        count, channels, wide = len(scales), self.quarter, len(widen.weight)
        outputs = [range(index * channels, (index + 1) * channels) for index in range(count)]
        placements = [Placement(own, range(channels)) for own in outputs]
        add_merged_conv(self, "all_scales", *zip(scales, placements, strict=True))
        add_merged_conv(self, "dense_widen", (widen, Placement(range(wide), range(count * channels))))
        shuffled = Placement(_by_channel(count, channels), _by_channel(count, wide // count))
        add_merged_conv(self, "dense_splice", (splice, shuffled))

    def _local_convs(self) -> list[Any]:
        return [*self.scales, self.widen, self.extract, self.splice, self.gate]

    def local_branch(self, quarter: Tensor) -> tuple[Tensor, Tensor]:
        if "all_scales" in (own := vars(self)):
            stacked = own["all_scales"](quarter)
            gates = self.gate(own["dense_splice"](self.extract(own["dense_widen"](stacked))))
            return self.sum_over_scales(gates * stacked), self.sum_over_scales(stacked)
        convs = self._local_convs()
        if not is_cpu_inference(quarter) or not _are_as_built(convs, quarter.shape[1]):
            return super().local_branch(quarter)
        weights, biases = [conv.weight.contiguous() for conv in convs], [conv.bias.contiguous() for conv in convs]
        if not is_cpu_inference(quarter, *weights, *biases):
            return super().local_branch(quarter)
        gated, total = empty(quarter, quarter.shape), empty(quarter, quarter.shape)
        launch("lg_iffb_local_branch", quarter, weights, biases, self.extract.slope, gated, total)
        return gated, total

    def rejoin(self, gated: Tensor, attention: Tensor, rest: Tensor, x: Tensor) -> Tensor:
        write_nchw(self.join)
        return conv_of_concat(self.join, [gated, rest], [attention, None], residual=x)


def _by_channel(scales: int, channels: int) -> tuple[int, ...]:
    """For each channel of a map in the order (channel, scale), its place in the order (scale, channel)."""
    return tuple(scale * channels + channel for channel in range(channels) for scale in range(scales))


def _are_as_built(convs: list[Any], channels: int) -> bool:
    if any(type(conv) is not FastConv for conv in convs):
        return False
    *scales, widen, _, _, _ = convs
    count, wide = len(scales), len(widen.weight)
    stacked = count * channels
    wanted = [((channels, 1, *scale.weight.shape[2:]), channels, "none") for scale in scales] + [
        ((wide, channels, 1, 1), count, "none"),
        ((wide, 1, 3, 3), wide, "leaky_relu"),
        ((stacked, wide // channels, 1, 1), channels, "none"),
        ((stacked, 1, 3, 3), stacked, "sigmoid"),
    ]
    return (
        [(conv.weight.shape, conv.groups, conv.activation) for conv in convs] == wanted
        and wide % stacked == 0
        and all(side in _KERNEL_SIDES for scale in scales for side in scale.weight.shape[2:])
        and all(conv.stride == (1, 1) and conv.bias.shape == conv.weight.shape[:1] for conv in convs)
    )
