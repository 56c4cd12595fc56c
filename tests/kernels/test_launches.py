"""What `lowlight bench --count` takes each op's launches to be, against what its Triton backend starts."""

import pytest
import torch

from lowlight.benchmarks.counting import OpCounter
from lowlight.kernels import registration, use_backend, verify
from lowlight.kernels.backends import candidates, triton_is_interpreted

pytest.importorskip("triton")


class InsideOps(OpCounter):
    """Notes, for each fused op, its declared launches and PyTorch's own ops inside it."""

    def __init__(self, started):
        super().__init__()
        self.started, self.found = started, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace != "lowlight":
            return op(*args, **(kwargs or {}))
        name, before = op.overloadpacket.__name__, len(self.started)
        with OpCounter() as inside:
            result = op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args)
        self.found.append((name, registration.LAUNCHES[name](*args), len(self.started) - before + inside.launches))
        return result


def test_declared_launches(monkeypatch):
    if not triton_is_interpreted():
        pytest.skip("it stands in for the interpreter's launches")
    started = []
    kernel = "triton.runtime.interpreter.InterpretedFunction.run"
    monkeypatch.setattr(kernel, lambda *arguments, **options: started.append(1))
    cases = list(verify.cases((1, 4, 12, 12), torch.float32, torch.channels_last, torch.device("cpu"), steps=3))
    with use_backend("triton"), InsideOps(started) as counter:
        for case in cases:
            if candidates(case.op, "triton", "cpu"):
                verify.with_gradients(case.function, *case.inputs.values())
    assert {"norm_affine", "image_losses_backward"} <= {name for name, *_ in counter.found}
    assert [(name, declared, real) for name, declared, real in counter.found if declared != real] == []
