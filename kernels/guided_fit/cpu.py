"""The guided filter's fit on a CPU: csrc/cpu/exposure/guided_filter.h."""

from functools import partial

from ..native import run_on_cpu

forward = partial(run_on_cpu, "guided_fit")
