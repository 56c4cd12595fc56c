import torch
from hypothesis import strategies as st

from lowlight.kernels import use_backend
from lowlight.kernels.retouch.op import retouch


def inputs(target, case, factor, gated):
    """In steps of 1/8, so that no rounding decides which side of the minimum a pixel takes. Some tie."""
    torch.manual_seed(case.seed)
    batch, channels, height, width = case.shape
    channels = min(channels, 5)
    base, photo = torch.randint(9, (2, batch, channels, height * factor, width * factor)) / 8
    correction = torch.randint(-8, 9, (batch, channels * (factor**2 + (gated and factor > 1)), height, width)) / 8
    if factor == 3:  # whose means are rounded
        correction += torch.rand(correction.shape) / 16 + 0.01
    return target.place(case, base, correction, photo)


def check(target, case, factor, falloff, gated, narrow=None):
    base, correction, photo = inputs(target, case, factor, gated)

    def function(base, correction):
        return retouch(base, correction, photo.to(base.dtype), factor, falloff)

    target.assert_matches_float64(function, case, base=base, correction=correction.to(narrow))


def test_matches_float64(target):
    def check_case(case, factor, falloff, gated):
        check(target, case, factor, falloff, gated)

    options = {"factor": st.integers(1, 3), "falloff": st.integers(1, 6), "gated": st.booleans()}
    target.for_cases(check_case, interpreted_examples=2, **options)


def test_long_rows_and_narrow_cells_on_three_threads(target, threads):
    threads(3)
    case = target.Case(target.affordable((2, 3, 7, 601)), layouts=("nchw", "channels_last"))
    check(target, case, 2, 3, True, torch.bfloat16)


def test_a_full_gate_gives_each_cell_its_mean_except_in_white(any_target):
    base = torch.rand(1, 2, 4, 6, device=any_target.device) / 2
    photo = torch.tensor([0.0, 1.0], device=any_target.device)[None, :, None, None].expand_as(base)
    result = retouch(base, torch.cat([base.new_zeros(1, 8, 2, 3), base.new_ones(1, 2, 2, 3)], 1), photo, factor=2)
    torch.testing.assert_close(result[0, 0, :2, 2:4], base[0, 0, :2, 2:4].mean().expand(2, 2))
    assert torch.equal(result[:, 1], base[:, 1])


def test_the_photo_s_gradient_is_left_to_the_reference(plain_target):
    maps = inputs(plain_target, plain_target.Case((1, 3, 4, 5)), 2, True)
    photo = maps[2].requires_grad_()
    gradients = torch.autograd.grad(retouch(*maps, 2, 3).sum(), photo)
    with use_backend("reference"):
        torch.testing.assert_close(gradients, torch.autograd.grad(retouch(*maps, 2, 3).sum(), photo))
