"""Compiles every Triton kernel for real GPUs, with none present. The interpreter accepts much that the compiler won't.

The compiler runs in this file as a script, since a process that has loaded the interpreter cannot leave it.
"""

import json
import os
import re
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")

OPS = ("curve", "norm_affine", "plane_statistics", "ssim", "channel_gate")
# These read any strides with one code, so one build stands for the rest.
STRIDED_OPS = ("tone", "retouch", "area_average", "scene_view", "guided_fit", "levels", "log_brightness")
STRIDED_OPS += ("image_losses",)
TONE_CURVE = "lowlight.kernels.tone.triton_curve.tone_curve"


# Every kernel for each architecture, each with another dtype or layout.
BUILDS = [
    (80, "float32", "contiguous_format"),
    (89, "float16", "cropped"),
    (90, "bfloat16", "channels_last"),
    (120, "float16", "odd"),
]


def test_every_kernel_compiles_for_every_architecture():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    result = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    *builds, (strided_defined, strided_compiled) = json.loads(result.stdout)
    for (capability, _, layout), (defined, compiled) in zip(BUILDS, builds, strict=True):
        check(capability, layout, defined, compiled)
    # The tone curve's kernel is compiled for each direction, and none for a size.
    assert sorted(kernel["name"] for kernel in strided_compiled) == sorted([*strided_defined, TONE_CURVE])
    assert all(kernel["cubin"] > 0 for kernel in strided_compiled)


def check(capability, layout, defined, compiled):
    assert {kernel["name"] for kernel in compiled} == set(defined)
    assert len(compiled) == 24  # a user's first step waits for these
    for kernel in compiled:
        assert kernel["cubin"] > 0
        assert kernel["target"].startswith(f"sm_{capability}")
        assert kernel["variants"] <= 2, "it is compiled again for each size"
        if kernel["load_bytes"]:  # aligned maps get wide loads, and no others do
            assert kernel["vectorised"] == (kernel["load_bytes"] > 4), kernel
    assert any(kernel["vectorised"] for kernel in compiled) == (layout not in ("cropped", "odd"))


def run_every_op(modules, dtype, layout, height, width):
    def maps(channels):
        memory_format = torch.channels_last if layout in ("cropped", "channels_last") else torch.contiguous_format
        whole = torch.empty(2, channels, height, width, dtype=dtype, memory_format=memory_format)
        return whole[..., 1:] if layout == "cropped" else whole

    curve, norm_affine, plane_statistics, ssim, channel_gate = modules
    image, x, table, depth = maps(3), maps(24), torch.empty(2, 24, 1, 1), torch.empty(2, dtype=torch.int32)
    curve.forward(image, x, image)
    curve.backward(image, image, x, image, x)
    for steps in (1, 10):
        statistics = torch.empty(2, steps, 24), torch.empty(2, steps, 24), depth
        norm_affine.forward(x, x, x, steps, 1e-5, norm_affine.Stop(table, table, 0.1), x, *statistics)
        norm_affine.backward(x, x, x, x, *statistics, 1e-5, x, x, x)
    plane_statistics.forward(x, table, table, table, table)
    plane_statistics.backward(table, table, table, x, table, table, table, x)
    ssim.forward(image, image, torch.empty(2))
    ssim.backward(torch.empty(2), image, image, image)
    channel_gate.forward(x, table, table, 0.1, table, table, table, x)
    channel_gate.backward(x, x, table, 0.1, [table] * 4, x, table, table)


def run_strided_ops(modules, dtype, layout, height, width):
    tone, retouch, area_average, scene_view, guided_fit, levels, log_brightness, image_losses = modules
    image, light, view = torch.empty(2, 3, height, width), torch.empty(2, 1, height, width), torch.empty(2, 3, 48, 48)
    settings, local, cells = (
        torch.empty(2, *shape, dtype=dtype) for shape in [(21, 1, 1), (3, 1, 1), (15, height // 2, 9)]
    )
    tone.forward(image, settings, view, light, local, True, image)
    tone.backward(image, image, settings, view, light, local, True, image, settings, light, local)
    retouch.forward(image, cells, image, 6, image)
    retouch.backward(image, image, cells, image, 6, image, cells)
    area_average.forward(image, view)
    scene_view.forward(image, image[..., ::2, ::2])
    guided_fit.forward(light, light, 2, 0.05, image[:, :2])
    levels.forward(light, image)
    log_brightness.forward(image, 0.02, light)
    image_losses.forward(image, image, [1.0] * 6, 1e-3, view, view, view, view)
    image_losses.backward(view, image, image, view, [1.0] * 6, 1e-3, image)


def compile_every_op(capability, dtype, layout, ops=OPS, run=run_every_op):
    """Calls the backends as the ops do, on a driver that is only a target, and with launches that only compile."""
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    # Triton keeps a target for each device, so each architecture is a device of its own.
    driver = SimpleNamespace(
        get_current_device=lambda: capability, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    binaries = {}

    def compile_only(function, grid):
        def launch(*arguments, **options):
            binary = function.run(*arguments, grid=grid, warmup=True, **options)
            tile = next((argument for argument in arguments if hasattr(argument, "vector")), None)
            binaries[binary.hash] = name_of(function), binary, tile

        return launch

    def name_of(function):
        return f"{function.__module__}.{function.__name__}"

    triton.JITFunction.__getitem__ = compile_only
    modules = [import_module(f"lowlight.kernels.{op}.triton") for op in ops]
    for height, width in [(31, 33), (25, 43)] if layout == "odd" else [(32, 32), (24, 43)]:
        run(modules, dtype, layout, height, width)
    functions = [value for module in modules for value in vars(module).values()]
    defined = [name_of(value) for value in functions if getattr(value, "do_not_specialize", None)]
    return defined, [
        {
            "name": name,
            "cubin": len(binary.asm["cubin"]),
            "target": re.search(r"\.target (\w+)", binary.asm["ptx"])[1],
            "variants": sum(name == other for other, *_ in binaries.values()),
            "load_bytes": tile and tile.vector * dtype.itemsize,
            "vectorised": bool(re.search(r"ld\.global\S*\.(v[24]\.b32|b64)", binary.asm["ptx"])),
        }
        for name, binary, tile in binaries.values()
    ]


if __name__ == "__main__":
    builds = [compile_every_op(sm, getattr(torch, dtype), layout) for sm, dtype, layout in BUILDS]
    print(
        json.dumps([*builds, compile_every_op(90, torch.bfloat16, "contiguous_format", STRIDED_OPS, run_strided_ops)])
    )
