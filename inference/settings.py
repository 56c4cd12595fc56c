"""Defaults and limits that the command line needs before torch is loaded."""

from ..common.errors import LowlightError

DEFAULT_MODEL = "lumen"
MAX_STRENGTH = 10


def check_strength(strength: float) -> float:
    if not 0 <= strength <= MAX_STRENGTH:
        raise LowlightError(f"the strength must be from 0 to {MAX_STRENGTH} (1 is the model's result), not {strength}")
    return float(strength)
