"""The scene view on a CPU: csrc/cpu/exposure/scene_view.h."""

from functools import partial

from ..native import run_on_cpu

forward = partial(run_on_cpu, "scene_view")
