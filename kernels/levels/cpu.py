"""The levels on a CPU: csrc/cpu/exposure/levels.h."""

from functools import partial

from ..native import run_on_cpu

forward = partial(run_on_cpu, "levels")
