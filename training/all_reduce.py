"""Averages gradients over ranks after the backward pass, so that a CUDA graph can hold that pass.

DDP does it during the pass, and waits for the device there whenever a loss leaves a weight unused.
"""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from ..common.ranks import Ranks
from ..common.torch_internals import foreach_copy_


class GradientAverager:
    """As with DDP, all ranks start from rank 0's weights and keep its buffers."""

    def __init__(self, weights: Sequence[Tensor], buffers: Sequence[Tensor], ranks: Ranks) -> None:
        for tensor in (*weights, *buffers):
            dist.broadcast(tensor.detach(), 0)
        self._ranks = ranks
        self._weights = [weight for weight in weights if weight.requires_grad]
        self._buffers = [buffer for buffer in buffers if buffer.dtype == torch.float32]
        tensors = [*self._weights, *self._buffers]
        sizes = [tensor.numel() for tensor in tensors]
        # One message holds the gradients, the buffers, and how many ranks have a gradient for each weight.
        self._message = self._weights[0].new_zeros(sum(sizes) + len(self._weights))
        *parts, self._users = self._message.split([*sizes, len(self._weights)])
        views = [_laid_out_as(part, tensor) for part, tensor in zip(parts, tensors, strict=True)]
        self._gradients, self._buffer_copies = views[: len(self._weights)], views[len(self._weights) :]

    @torch.no_grad()
    def __call__(self) -> None:
        """Changes the gradients in place, since a captured optimiser goes on reading the same memory."""
        unused = [index for index, weight in enumerate(self._weights) if weight.grad is None]
        self._message.zero_()
        self._users.fill_(1)
        if unused:
            self._users[unused] = 0
        gradients, slots = self._present()
        foreach_copy_(slots, gradients)
        self._message.div_(self._ranks.size)
        if self._buffers and self._ranks.rank == 0:
            foreach_copy_(self._buffer_copies, self._buffers)

        self._ranks.total(self._message)

        if unused:
            users = self._users.tolist()
            for index in unused:
                if users[index]:
                    self._weights[index].grad = torch.empty_like(self._weights[index])
        foreach_copy_(*self._present())
        if self._buffers:
            foreach_copy_(self._buffers, self._buffer_copies)

    def _present(self) -> tuple[list[Tensor], list[Tensor]]:
        """The gradients that exist, and their places in the message."""
        pairs = zip(self._weights, self._gradients, strict=True)
        present = [(weight.grad, slot) for weight, slot in pairs if weight.grad is not None]
        return [gradient for gradient, _ in present], [slot for _, slot in present]


def _laid_out_as(flat: Tensor, tensor: Tensor) -> Tensor:
    """With equal strides, one kernel copies many tensors."""
    return flat.as_strided(tensor.shape, torch.empty_like(tensor, device="meta").stride())
