from typing import Any

import torch
from torch import Tensor, nn

from ...blocks import MFAB
from ...blocks.channel_conv import ChannelConv
from ...blocks.statistics import MEASURED, whole_image
from ...kernels.tensors import memory_format
from ..batched_weights import Placement, add_merged_conv, can_merge
from ..convolution import FastConv
from ..copying import concat, to_format
from ..gradients import MAX_WEIGHTS
from ..mfab_inference import in_turn, infer_mfab
from ..mfab_training import MFABFunction
from ..native import NHWC, are_plain_float32, is_eager_cpu
from ..table import is_pure, rewrites
from .dual_attention import FastDualAttention
from .iab import FastIAB


@rewrites(MFAB)
class FastMFAB(MFAB):
    has_training_form = True

    def merge_convs(self) -> None:
        """Both branches begin with a 1x1 and a 3x3 convolution, and each such pair becomes one."""
        if not (is_pure(self) and type(self.plain) is type(self.deep) is nn.Sequential):
            return
        if len(self.plain) != 2 or len(self.deep) < 2 or type(extractor := self.deep[1]) is not FastIAB:
            return
        entries: list[Any] = [self.plain[0], self.deep[0]]
        filters: list[Any] = [self.plain[1], extractor.layers[0]]
        if not (can_merge(*entries) and can_merge(*filters)):
            return
        half = self.out_channels // 2
        shapes = [(conv.groups, *conv.terms[0].weight.shape[:2]) for conv in (*entries, *filters)]
        if shapes != [(1, half, 2 * half)] * 2 + [(1, half, half)] * 2:
            return
        left, right, both = range(half), range(half, 2 * half), range(2 * half)
        add_merged_conv(self, "entries", (entries[0], Placement(left, both)), (entries[1], Placement(right, both)))
        add_merged_conv(self, "filters", (filters[0], Placement(left, left)), (filters[1], Placement(right, right)))

    def forward(self, x: Tensor) -> Tensor:
        if "entries" in (own := vars(self)):
            plain, deep = own["filters"](own["entries"](x)).chunk(2, 1)
            parts: list[Any] = list(self.deep)
            _, extractor, *rest = parts
            outputs = [deep.contiguous(memory_format=memory_format(deep))]  # or cuDNN would copy it in both passes
            for layer in list(extractor.layers)[1:]:
                outputs.append(layer(outputs[-1]))
            return concat([plain, in_turn(rest, extractor.aggregate(outputs))], residual=x)
        if not (is_eager_cpu(x) and is_pure(self) and type(self.plain) is type(self.deep) is nn.Sequential):
            return concat([self.plain(x), self.deep(x)], residual=x)
        if not torch.is_grad_enabled():
            return infer_mfab(list(self.plain), list(self.deep), x)
        if (arguments := self._as_in_eaanet(x.shape[1])) and whole_image() is MEASURED:
            slope, *tensors = arguments
            return MFABFunction.apply(slope, to_format(x, NHWC), *tensors)
        return concat([self.plain(x), self.deep(x)], residual=x)

    def _as_in_eaanet(self, channels: int) -> list[Any] | None:
        """The arguments of `MFABFunction` but x, or None if the block has other parts or shapes than that takes."""
        if len(self.plain) != 2 or [type(part) for part in self.deep] != [FastConv, FastIAB, FastDualAttention]:
            return None
        parts: list[Any] = [*self.plain, *self.deep]
        to_plain, plain, to_deep, extractor, attention = parts
        convs = [to_plain, to_deep, extractor.reduce, attention.spatial, attention.merge, plain, *extractor.layers]
        if any(type(conv) is not FastConv for conv in convs) or type(attention.channel) is not ChannelConv:
            return None
        half, depth, kernel = channels // 2, len(extractor.layers), attention.channel.weight
        shapes = [(half, channels, 1, 1)] * 2 + [(half, depth * half, 1, 1), (1, 2, 7, 7), (half, channels, 1, 1)]
        wanted = list(zip(shapes, ["none", "none", "none", "sigmoid", "none"], strict=True))
        wanted += [((half, half, 3, 3), "leaky_relu")] * (1 + depth)
        tensors = [tensor for conv in convs for tensor in (conv.weight, conv.bias)]
        fits = (
            [(conv.weight.shape, conv.activation) for conv in convs] == wanted
            and all((conv.stride, conv.groups, conv.bias.shape) == ((1, 1), 1, conv.weight.shape[:1]) for conv in convs)
            and all(layer.slope == plain.slope >= 0 for layer in extractor.layers)
            and attention.std
            and len(kernel) == 1
            and channels % 8 == 0  # `channel_pool` takes four at a time
            and plain.weight.numel() <= MAX_WEIGHTS
        )
        return [float(plain.slope), kernel, *tensors] if fits and are_plain_float32(kernel, *tensors) else None
