from torch import Tensor

from ..kernels.scene_view.op import scene_view
from .base import Block
from .checks import positive
from .registry import register_block


@register_block("scene_view")
class SceneView(Block):
    """An overview without what is not the scene: black bars, a lens's mask, captions and small lamps.

    Each cell gets a weight, which is 0 if it is black or a narrow bright detail, or lies beside one. Such cells take
    the weighted mean colour. Then the view is resampled so that rows and columns of them have no width. The
    result is `factor` times smaller than the overview, which keeps a picture between wide bars sharp. The formula
    is in kernels/scene_view/reference.py.
    """

    def __init__(self, in_channels: int, factor: int = 1) -> None:
        positive(factor=factor)
        super().__init__(in_channels, reach=0, scale=None)
        self.factor = factor

    def forward(self, overview: Tensor) -> Tensor:
        return scene_view(overview, self.factor)
