import pytest
import torch

from lowlight import LowlightError
from lowlight.benchmarks.counting import OpCounter
from lowlight.kernels.backends import candidates
from lowlight.losses import LOSSES, Loss, Objective, register_loss
from lowlight.losses.objective import check_terms

FORMULAS = LOSSES.keys() - {"distillation"}  # which runs a whole model
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


def only(name, vgg_file):
    return Objective({name: {"weights": vgg_file, "layers": "relu1_2"} if name == "perceptual" else 1})


@pytest.mark.parametrize("name", sorted(FORMULAS))
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_flat_crops_give_finite_losses_and_gradients(name, dtype, vgg_file):
    objective = only(name, vgg_file)
    for ours, theirs in [(0, 0), (1, 1), (0.3, 0.3), (0, 1), (1, 0)]:
        output = torch.full((2, 3, 12, 13), ours, dtype=dtype, requires_grad=True)
        target = torch.full_like(output, theirs)
        with torch.autocast("cpu", dtype, enabled=dtype.itemsize == 2):
            total, _ = objective(output, target, target)
        total.backward()
        assert total.isfinite()
        assert output.grad.isfinite().all()


@pytest.mark.parametrize("name", sorted(FORMULAS - {"ssim"}))
def test_a_single_pixel_is_a_valid_crop(name, vgg_file):
    assert only(name, vgg_file)(*torch.linspace(0, 1, 9).view(3, 1, 3, 1, 1))[0].isfinite()


@pytest.mark.parametrize("name", sorted(FORMULAS - {"perceptual"}))
def test_autocast_changes_nothing(name):
    torch.manual_seed(0)
    images = torch.rand(3, 2, 3, 16, 16).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        mixed, _ = Objective({name: 1})(*images)
    torch.testing.assert_close(mixed, Objective({name: 1})(*images.float())[0], rtol=0, atol=0)


@pytest.mark.parametrize("name", sorted(FORMULAS))
def test_no_value_is_read_on_the_host(name, vgg_file):
    images = torch.empty(3, 2, 3, 16, 16, device="meta")  # has no values, so a read raises
    assert only(name, vgg_file).to("meta").losses[0](images[0], images[1]).shape == ()


def test_terms_are_weighted_and_reported_unweighted():
    objective = Objective({"l1": 2, "mse": {"weight": 4}, "early": {"loss": "l1", "node": "half"}, "perceptual": 0})
    output = torch.full((1, 3, 4, 4), 0.5, requires_grad=True)
    total, parts = objective(output, output, torch.ones_like(output), {"half": output / 2})
    assert {name: part.item() for name, part in parts.items()} == {"l1": 0.5, "mse": 0.25, "early": 0.75}
    assert total.item() == 2.75
    assert not any(part.requires_grad for part in parts.values())


def test_only_some_losses_need_references():
    assert not Objective({"spatial": {"against": "input"}, "colour": 5, "exposure": 10, "l1": 0}).needs_reference
    objective = Objective({"spatial": 1})
    assert objective.needs_reference
    with pytest.raises(LowlightError, match="'spatial' needs references"):
        objective(torch.ones(1, 3, 8, 8), torch.ones(1, 3, 8, 8), None)


def test_a_node_is_not_broadcast_against_the_reference():
    image = torch.ones(1, 3, 8, 8)
    with pytest.raises(LowlightError, match=r"gain is \[1, 1, 8, 8\]"):
        Objective({"l1": {"node": "gain"}})(image, image, image, {"gain": image[:, :1]})


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"color": 1}, "did you mean 'colour'"),
        ({"l1": {"wieght": 1}}, "train.losses.l1: .*did you mean 'weight'"),
        ({"exposure": {"weight": 0, "levl": 0.5}}, "did you mean 'level'"),
        ({"exposure": {"level": 128}}, "level: expected less than or equal to 1"),
        ({"spatial": {"patch": 2.5}}, "patch: expected a valid integer"),
        ({"spatial": {"against": "low"}}, "'reference' or 'input'"),
        ({"l1": -1}, "weight: expected greater"),
        ({"l1": True}, "weight: expected a valid number"),
        ({"l1": float("inf")}, "finite"),
        ({"l1": 0}, "at least one loss"),
        ({"perceptual": {"layers": "relu3_4"}}, "unknown vgg16 layer 'relu3_4'"),
        ({"perceptual": {"layers": []}}, "at least one layer"),
        ({"perceptual": {"weights": "gone.safetensors"}}, "gone.safetensors: no such file"),
    ],
)
def test_mistakes_are_named(terms, message):
    with pytest.raises(LowlightError, match=message):
        Objective(terms)


def test_terms_can_be_checked_without_loading_weights():
    check_terms({"perceptual": {"weights": "not here yet.safetensors"}})
    with pytest.raises(LowlightError, match="did you mean 'network'"):
        check_terms({"perceptual": {"netwrok": "vgg19"}})


def test_a_taken_name_is_refused():
    with pytest.raises(LowlightError, match=r"loss name 'l1' is taken by .*\.L1"):
        register_loss("l1")(type("Mine", (Loss,), {}))
    assert LOSSES["l1"].__name__ == "L1"
    with pytest.raises(LowlightError, match="needs a name"):
        register_loss(Loss)


def test_a_notebook_cell_may_run_again(request):
    request.addfinalizer(lambda: LOSSES.pop("mine"))
    _, second = (register_loss("mine")(type("Mine", (Loss,), {})) for _ in range(2))
    assert LOSSES["mine"] is second


def test_a_users_loss(request):
    request.addfinalizer(lambda: LOSSES.pop("power"))

    @register_loss("power")
    class Power(Loss):
        def __init__(self, exponent: float):
            super().__init__()
            self.exponent = exponent

        def forward(self, image, target):
            return (image - target).abs().pow(self.exponent).mean()

    zeros = torch.zeros(1, 3, 2, 2)
    assert Objective({"power": {"exponent": 3}})(zeros + 0.5, zeros, zeros)[0].item() == 0.125
    with pytest.raises(LowlightError, match="needs the option 'exponent'"):
        Objective({"power": 1})


def test_terms_on_one_image_are_one_op_each_way():
    terms = {"colour": 2, "l1": 1, "ssim": 0.3, "spatial": 1, "gradient_structure": {"stability": 0.2}, "saturation": 3}
    terms |= {"again": {"loss": "l1"}, "coarse": {"loss": "spatial", "patch": 8}, "mse": 5}
    terms |= {"dark": {"loss": "spatial", "against": "input"}, "both": {"loss": "l1", "target": "guess"}}
    objective, (output, low, high, guess) = Objective(terms), torch.rand(4, 2, 3, 17, 18)
    leaves = output.requires_grad_(), guess.requires_grad_()
    with OpCounter() as counter:
        total, parts = objective(output, low, high, {"guess": guess})
    targets = {"dark": low, "both": guess}
    alone = {term.name: term.loss(output, targets.get(term.name, high)) for term in objective.terms}
    exact = sum(term.weight * alone[term.name] for term in objective.terms)
    assert list(parts) == list(terms)
    torch.testing.assert_close((total, parts), (exact, alone))
    torch.testing.assert_close(torch.autograd.grad(total, leaves), torch.autograd.grad(exact, leaves))
    assert counter.ops["image_losses"] == (3 if candidates("image_losses", "auto", "cpu") else 0)


def test_a_hook_on_a_loss_is_called():
    objective, image = Objective({"l1": 1}), torch.rand(1, 3, 4, 4)
    objective.losses[0].register_forward_hook(lambda _, inputs, value: value + 7)
    assert objective(image, image, image)[0] == 7
