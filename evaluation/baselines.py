"""Methods with no parameters, which a trained model has to beat. Each maps levels in [0, 1] to levels."""

from collections.abc import Callable

import numpy as np

TARGET_MEAN = 0.45
GAMMA = 2.2


def auto_gain(image: np.ndarray) -> np.ndarray:
    """Scale the mean level up to TARGET_MEAN. A brighter image is left alone."""
    mean = float(image.mean(dtype=np.float64))
    return image * (TARGET_MEAN / mean) if 0 < mean < TARGET_MEAN else image


def gamma(image: np.ndarray) -> np.ndarray:
    return image ** (1 / GAMMA)


def unchanged(image: np.ndarray) -> np.ndarray:
    return image


BASELINES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    baseline.__name__: baseline for baseline in (auto_gain, gamma, unchanged)
}
