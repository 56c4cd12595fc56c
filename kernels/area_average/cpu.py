"""The area average on a CPU: csrc/cpu/exposure/area_average.h."""

from functools import partial

from ..native import run_on_cpu

forward = partial(run_on_cpu, "area_average")
