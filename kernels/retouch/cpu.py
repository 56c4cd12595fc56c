"""Retouching on a CPU: csrc/cpu/exposure/retouch.h."""

from functools import partial

from ..native import run_on_cpu

forward = partial(run_on_cpu, "retouch_forward")
backward = partial(run_on_cpu, "retouch_backward")
