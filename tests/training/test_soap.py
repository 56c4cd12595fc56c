import pytest
import torch
from torch import nn

from lowlight import LowlightError
from lowlight.training.soap import SOAP

pytestmark = pytest.mark.usefixtures("no_plots")


def descend(optimizer, loss, steps):
    for step in range(steps):
        if isinstance(optimizer, SOAP):
            optimizer.update_bases(step)
        optimizer.zero_grad()
        loss(step).backward()
        optimizer.step()


def follow(weights, gradients, **options):
    """The weights after steps with these gradients, which are shaped (weights, steps, ...)."""
    weights = [nn.Parameter(weight.clone()) for weight in weights]

    def loss(step):
        return sum((weight * own[step]).sum() for weight, own in zip(weights, gradients, strict=False))

    descend(SOAP(weights, **options), loss, len(gradients[0]))
    return [weight.detach() for weight in weights]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_it_is_adamw_in_the_eigenbasis_of_the_gradients(layout):
    torch.manual_seed(0)
    start, gradients = torch.randn(5, 4, 2, 3).double(), torch.randn(9, 5, 4, 2, 3).double()
    weight, mean, square = start.flatten(), torch.zeros(120).double(), torch.zeros(120).double()
    basis, covariances = torch.eye(120).double(), [0, 0, 0]
    for step, gradient in enumerate(gradients.flatten(3)):
        if step in (1, 2, 3, 6):
            out, into, kernel = (torch.linalg.eigh(covariance).eigenvectors.contiguous() for covariance in covariances)
            old, basis = basis, torch.kron(torch.kron(out, into), kernel)
            square = (basis.T @ old).square() @ square
        products = [torch.einsum(each, gradient, gradient) for each in ("aik,bik->ab", "oak,obk->ab", "oia,oib->ab")]
        covariances = [0.99 * old + 0.01 * new for old, new in zip(covariances, products, strict=True)]
        mean = 0.95 * mean + 0.05 * gradient.flatten()
        square = 0.99 * square + 0.01 * (basis.T @ gradient.flatten()).square()
        change = (basis.T @ mean / (1 - 0.95 ** (step + 1))) / ((square / (1 - 0.99 ** (step + 1))).sqrt() + 1e-8)
        weight = weight * (1 - 0.1 * 0.3) - 0.1 * basis @ change.clamp(-1, 1)
    options = {"lr": 0.1, "weight_decay": 0.3, "precondition_frequency": 3}
    (ours,) = follow([start.contiguous(memory_format=layout)], [gradients], **options)
    torch.testing.assert_close(ours.flatten(), weight)


@pytest.mark.parametrize("shape", [(), (7,), (4, 4), (9, 1, 3, 3), (5, 5, 1, 1), (2, 1030)])
def test_weights_of_one_shape_do_not_affect_each_other(shape):
    torch.manual_seed(0)
    weights, gradients = torch.randn(3, *shape).double(), torch.randn(2, 1, *shape).double()
    gradients = gradients + torch.randn(2, 5, *shape)
    *together, unused = follow(weights, gradients, lr=0.1, weight_decay=0.1)
    assert torch.equal(unused, weights[2])
    for weight, own, found in zip(weights, gradients, together, strict=False):
        assert not torch.equal(found, weight)
        torch.testing.assert_close(found, follow([weight], [own], lr=0.1, weight_decay=0.1)[0], atol=1e-5, rtol=0)


def test_it_fits_a_filter_on_smooth_pictures_sooner_than_adamw():
    torch.manual_seed(0)
    pictures = nn.functional.avg_pool2d(torch.randn(4, 1, 20, 20) + 0.3 * torch.randn(4, 4, 20, 20), 4, 1)
    target = nn.Conv2d(4, 4, 3, bias=False)(pictures).detach()

    def error_left(kind):
        torch.manual_seed(1)
        conv = nn.Conv2d(4, 4, 3, bias=False)
        descend(kind(conv.parameters(), lr=3e-3), lambda _: (conv(pictures) - target).square().mean(), 200)
        return (conv(pictures) - target).square().mean()

    assert error_left(SOAP) < error_left(torch.optim.AdamW) / 2


def test_a_run_resumes_exactly_between_changes_of_basis(fit, stopped_at, assert_same_weights):
    settings = ("train.steps=10", "train.optimizer={name: soap, precondition_frequency: 4}")
    with stopped_at(7):
        fit(*settings)
    assert_same_weights(fit(resume=True), whole := fit(*settings, run="whole"))
    with pytest.raises(AssertionError):
        assert_same_weights(fit(*settings, "train.optimizer.precondition_frequency=3", run="other"), whole)


@pytest.mark.parametrize("option", ["precondition_frequency: 0", "eps: 0.0"])
def test_a_bad_option_is_named(fit, option):
    with pytest.raises(LowlightError, match=option.partition(":")[0]):
        fit(f"train.optimizer={{name: soap, {option}}}")
