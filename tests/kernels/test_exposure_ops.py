"""What the exposure ops promise of the layer above their kernels."""

import pytest
import torch

from lowlight.kernels import verify

EXPOSURE_OPS = {"tone", "retouch", "area_average", "scene_view", "guided_fit", "levels", "log_brightness"}


def cases(target, shape, layout=torch.contiguous_format):
    every = verify.cases(shape, torch.float32, layout, torch.device(target.device), steps=1)
    return [case for case in every if case.op in EXPOSURE_OPS]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["nchw", "channels_last"])
def test_opcheck(plain_target, layout):
    toned, retouched, *_ = cases(plain_target, (2, 1, 12, 14), layout)
    image, settings, light, local = (x.clone().requires_grad_() for x in toned.inputs.values())
    ops, photo, guide = torch.ops.lowlight, image.detach(), light.detach()
    calls = [
        (ops.tone, (image, settings, photo, light, local, True)),
        (ops.tone, (photo, settings, photo, None, None, False)),
        (ops.retouch, (image, retouched.inputs["correction"].requires_grad_(), photo, 2)),
        (ops.area_average, (photo, 5)),
        (ops.scene_view, (photo, 2)),
        (ops.guided_fit, (guide, photo, 1, 0.1)),
        (ops.levels, (photo,)),
        (ops.log_brightness, (photo, 0.02)),
    ]
    checks = "test_schema", "test_faketensor", "test_autograd_registration"
    for op, arguments in calls:
        results = torch.library.opcheck(op.default, (*arguments, plain_target.backend), test_utils=checks)
        assert set(results.values()) == {"SUCCESS"}


def test_compiles_whole_at_two_sizes(plain_target):
    def run_all(functions, inputs):
        return tuple(function(*arguments) for function, arguments in zip(functions, inputs, strict=True))

    torch.compiler.reset()
    compiled = torch.compile(run_all, fullgraph=True, backend="aot_eager")
    for shape in (2, 1, 12, 14), (3, 1, 16, 10):
        every = cases(plain_target, shape)
        inputs = [[x.clone().requires_grad_() for x in case.inputs.values()] for case in every]
        results = []
        for run in (compiled, run_all):
            outputs = run([case.function for case in every], inputs)
            results.append((outputs, torch.autograd.grad(outputs[:2], inputs[0] + inputs[1], outputs[:2])))
        torch.testing.assert_close(*results)
