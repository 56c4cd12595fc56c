"""A small change of colour, fitted on a sample, that stands in for rendering a photo again with better statistics."""

from typing import NamedTuple

import torch
from torch import Tensor

FITTED_PIXELS = 1 << 16
RIDGE = 1e-6  # keeps the change small for colours that the sample lacks


class ColourMap(NamedTuple):
    """Adds to each pixel a quadratic in its red, green and blue."""

    coefficients: Tensor  # (terms, 3)

    def __call__(self, picture: Tensor) -> Tensor:
        result = picture.to(torch.float32, copy=True)
        for term, coefficients in zip(_terms(picture.float()), self.coefficients.to(picture.device), strict=True):
            result.addcmul_(term, coefficients.view(3, 1, 1))
        return result


def fit_colour_map(before: Tensor, after: Tensor, weights: Tensor) -> ColourMap:
    """The least-squares map between two batches of patches, each of which has a weight."""
    step = max(1, before[:, 0].numel() // FITTED_PIXELS) | 1  # odd, so that it does not keep to some columns
    before, after = (x.flatten(2)[..., ::step, None].cpu().double() for x in (before, after))
    terms, shares = torch.cat(_terms(before), 1), weights.cpu().double() / before.shape[2]
    normal, right = (torch.einsum("n,nipq,njpq->ij", shares, terms, other) for other in (terms, after - before))
    ridge = RIDGE * torch.eye(len(normal), dtype=normal.dtype, device=normal.device)
    return ColourMap(torch.linalg.solve(normal + ridge, right).float())


def _terms(picture: Tensor) -> list[Tensor]:
    colours = picture.clamp(-0.25, 1.25).split(1, 1)
    products = [one * other for index, one in enumerate(colours) for other in colours[index:]]
    return [torch.ones_like(colours[0]), *colours, *products]
