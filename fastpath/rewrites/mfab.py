from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...blocks import MFAB
from ...kernels.tensors import memory_format
from ..batched_weights import Placement, add_merged_conv, can_merge
from ..concat_conv import concat_conv1x1, input_gradient
from ..convolution import is_linear
from ..copying import concat
from ..gradients import by_autograd, conv_gradients, needs_autograd, pays_to_train
from ..mfab_inference import in_turn, infer_mfab
from ..native import NHWC, are_plain_float32, is_eager_cpu
from ..table import is_pure, rewrites
from .iab import FastIAB


@rewrites(MFAB)
class FastMFAB(MFAB):
    def merge_convs(self) -> None:
        """Both branches begin with a 1x1 and a 3x3 convolution, and each such pair becomes one."""
        if not (is_pure(self) and type(self.plain) is type(self.deep) is nn.Sequential):
            return
        if len(self.plain) != 2 or len(self.deep) < 2 or type(extractor := self.deep[1]) is not FastIAB:
            return
        entries, filters = (self.plain[0], self.deep[0]), (self.plain[1], extractor.layers[0])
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
            _, extractor, *rest = self.deep
            outputs = [deep.contiguous(memory_format=memory_format(deep))]  # or cuDNN would copy it in both passes
            for layer in list(extractor.layers)[1:]:
                outputs.append(layer(outputs[-1]))
            return concat([plain, in_turn(rest, extractor.aggregate(outputs))], residual=x)
        if not (is_eager_cpu(x) and is_pure(self) and type(self.plain) is type(self.deep) is nn.Sequential):
            return concat([self.plain(x), self.deep(x)], residual=x)
        return self._train(x) if torch.is_grad_enabled() else infer_mfab(list(self.plain), list(self.deep), x)

    def _train(self, x: Tensor) -> Tensor:
        (first, *plain), (second, *deep) = self.plain, self.deep
        one_by_one = x.shape[1], 1, 1
        if is_linear(first) and is_linear(second) and first.weight.shape[1:] == second.weight.shape[1:] == one_by_one:
            tensors = first.weight, first.bias, second.weight, second.bias
            if memory_format(x) == NHWC and pays_to_train(x, first.weight) and are_plain_float32(*tensors):
                left, right, x = _TwoConvs.apply(x, *tensors)
                return concat([in_turn(plain, left), in_turn(deep, right)], residual=x)
        return concat([self.plain(x), self.deep(x)], residual=x)


def _two_convs(x: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
    return F.conv2d(x, tensors[0], tensors[1]), F.conv2d(x, tensors[2], tensors[3]), x


class _TwoConvs(torch.autograd.Function):
    """Two 1x1 convolutions of x, and x for the residual. The three gradients that x gets then take one pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *tensors: Tensor) -> tuple[Tensor | None, ...]:
        ctx.save_for_backward(x, *tensors)
        return concat_conv1x1([x], [None], *tensors[:2]), concat_conv1x1([x], [None], *tensors[2:]), x

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, first, _, second, _ = saved = ctx.saved_tensors
        if needs_autograd(*grads):
            return tuple(by_autograd(_two_convs, saved, grads))
        left, right = conv_gradients([x], first, grads[0]), conv_gradients([x], second, grads[1])
        grad_x = input_gradient(x, grads[:2], torch.cat([first, second]).flatten(1)[None], addend=grads[2])
        return grad_x, left.weights.sum(0), left.bias, right.weights.sum(0), right.bias
