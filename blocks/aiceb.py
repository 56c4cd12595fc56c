import torch
from torch import Tensor, nn

from ..kernels import Stop
from .aan import EPS, AANBlock
from .base import Block, positive
from .confidence import ConfidenceHead
from .registry import register_block
from .statistics import whole_image


@register_block("aiceb")
class AICEB(Block):
    """Adaptive image contrast enhancement block: an AANBlock iterated, for inputs (x, theta) (MSF-ACA, section 2.3).

    With a `threshold`, each image stops by itself once its confidence has changed by less than that for
    `patience` steps running (eq. 7); without one, all take `steps`. With `shared` weights alpha and beta are
    computed once and the loop is one fused op; otherwise every step has an AANBlock of its own.
    """

    reads_planes = True

    def __init__(
        self,
        in_channels: tuple[int, int] = (24, 24),
        steps: int = 10,
        threshold: float | None = None,
        patience: int = 3,
        shared: bool = True,
        confidence_gain: float = 0.1,
    ) -> None:
        positive(steps=steps, patience=patience)
        layers = [AANBlock(in_channels) for _ in range(1 if shared else steps)]
        super().__init__(in_channels[0], reach=layers[0].reach)
        self.steps, self.threshold, self.patience, self.shared = steps, threshold, patience, shared
        self.layers = nn.ModuleList(layers)
        self.confidence = ConfidenceHead(in_channels[0], confidence_gain)

    def forward(self, x: Tensor, theta: Tensor) -> Tensor:
        if not self.shared:
            return self._step_by_step(x, theta)
        layer, head = self.layers[0], self.confidence
        assert isinstance(layer, AANBlock)
        stop = None if self.threshold is None else Stop(head.weight, head.bias, self.threshold, self.patience)
        return whole_image().loop(x, *layer.coefficients(theta), self.steps, EPS, stop).output

    def _step_by_step(self, x: Tensor, theta: Tensor) -> Tensor:
        confidence = self.confidence(x.detach())
        calm_steps = torch.zeros_like(confidence)
        for layer in self.layers:
            x = torch.where(calm_steps < self.patience, layer(x, theta), x)
            if self.threshold is not None:
                # A stopped image no longer changes, so it stays calm and stopped.
                previous, confidence = confidence, self.confidence(x.detach())
                calm_steps = (calm_steps + 1) * ((confidence - previous).abs() < self.threshold)
        return x
