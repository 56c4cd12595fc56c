"""Fused ops on (N, C, H, W) tensors. Each folder holds one op: its reference, its registration and its backends."""

from .backends import BACKENDS, use_backend
from .curve.op import iterative_curve
from .image_losses.op import image_losses
from .norm_affine.op import norm_affine, norm_affine_loop, norm_affine_replay, norm_affine_trace
from .norm_affine.reference import Trace
from .norm_affine.stop import Stop, has_settled, stopping_depth
from .plane_statistics.op import plane_statistics
from .ssim.op import ssim

__all__ = [
    "BACKENDS",
    "Stop",
    "Trace",
    "has_settled",
    "image_losses",
    "iterative_curve",
    "norm_affine",
    "norm_affine_loop",
    "norm_affine_replay",
    "norm_affine_trace",
    "plane_statistics",
    "ssim",
    "stopping_depth",
    "use_backend",
]
