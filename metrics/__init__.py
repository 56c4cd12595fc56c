"""Measures of image quality."""

from .reference import psnr, ssim

__all__ = ["psnr", "ssim"]
