"""The tone ops on a CPU: csrc/cpu/exposure/tone.h."""

from functools import partial

from ..native import run_on_cpu

forward = partial(run_on_cpu, "tone_forward")
backward = partial(run_on_cpu, "tone_backward")
