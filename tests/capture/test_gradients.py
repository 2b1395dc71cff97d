"""What changes only the backward pass is refused, since a program would lose it."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import poul
from poul.hooks.adopted import adopting
from tests.hooks.models import create, honest, points


def function(name, forward, backward):
    methods = {"forward": lambda ctx, x: forward(x), "backward": lambda ctx, g: backward(g)}
    return type(name, (torch.autograd.Function,), {n: staticmethod(m) for n, m in methods.items()}).apply


reverse = function("Reverse", torch.clone, torch.neg)
binarise = function("Binarise", lambda x: (x > 0).float(), torch.clone)
double = function("Double", lambda x: 2 * x, lambda g: 2 * g)


def hooked(x):
    if x.requires_grad:
        x.register_hook(torch.neg)
    return x


class Apply(nn.Module):
    def __init__(self, apply):
        super().__init__()
        self.function = apply

    def forward(self, x):
        return self.function(x)


def model(apply=torch.tanh):
    layers = nn.Sequential(nn.Linear(6, 4), Apply(apply), nn.Linear(4, 3))
    nn.init.zeros_(layers[2].weight)  # no gradient reaches the first layer at these weights
    return layers


def descend(parameter):
    parameter.data -= 1e-3 * parameter.grad.sign()


HOOKS = {
    "the gradient hook on 0.weight": lambda m: m[0].weight.register_hook(lambda g: g.clamp(-100, 100)),
    "the gradient hook on 0.bias": lambda m: m[0].bias.register_post_accumulate_grad_hook(descend),
    "the backward hook of the module '2'": lambda m: m[2].register_full_backward_hook(
        lambda _, g, __: (-g[0],)
    ),
}


@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (reverse, r"backward\(\) of Reverse in the module '1' \(Apply\).*2 \* x.detach\(\) - x"),
        (binarise, r"backward\(\) of Binarise in the module '1'"),
        (hooked, "a hook on a tensor"),
    ],
)
def test_a_backward_of_the_users_own_is_refused(apply, cause):
    with pytest.raises(poul.InputError, match=cause):
        create(model=model(apply))


@pytest.mark.parametrize("cause", HOOKS)
def test_a_hook_is_refused_and_the_model_is_left_as_it_was(cause):
    module = model()
    HOOKS[cause](module)
    before = [parameter.clone() for parameter in module.parameters()]
    with pytest.raises(poul.InputError, match=cause):
        create(model=module)
    assert all(torch.equal(p, b) and p.grad is None for p, b in zip(module.parameters(), before, strict=True))


def test_a_backward_in_the_loss_is_refused():
    with pytest.raises(poul.InputError, match="Reverse in the loss"):
        create(model=model(), loss=lambda out, y: F.cross_entropy(reverse(out), y))


def test_a_true_derivative_and_hooks_that_only_watch_are_accepted():
    module, seen = model(double), []
    module[0].weight.register_hook(seen.append)
    module[0].bias.register_post_accumulate_grad_hook(seen.append)
    module[2].register_full_backward_hook(lambda *_: seen.append(None))
    assert create(model=module).train().steps


def test_the_remedies_give_the_gradients_that_the_functions_did():
    def remedied(x):
        x = 2 * x.detach() - x
        return x + ((x > 0).float() - x).detach()

    run, original = create(model=model(remedied), data=points()), model(lambda x: binarise(reverse(x)))
    for stage in run.stages():
        x, y = next(iter(stage))
        stage.loss(stage.model(x), y).backward()
        original.load_state_dict(stage.model.state_dict())
        F.cross_entropy(original(x), y).backward()
        assert original[0].weight.grad.any()
        assert torch.allclose(stage.model.get_parameter("0.weight").grad, original[0].weight.grad, atol=1e-5)
        break


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    return create(tmp_path_factory.mktemp("sealed") / "run", model=model())


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (lambda m: m.get_parameter("0.bias").register_hook(torch.neg), "a gradient hook"),
        (lambda m: m.get_parameter("0.bias").register_post_accumulate_grad_hook(descend), "were edited"),
        (lambda m: m.get_submodule("2").register_full_backward_hook(lambda *_: None), "would never run"),
    ],
)
def test_a_hook_in_a_loop_is_a_departure(hook, cause, sealed):
    with pytest.raises(poul.Departure, match=cause):
        for stage in sealed.stages():
            hook(stage.model)
            honest(stage)


def test_a_frameworks_module_with_another_backward_is_a_departure(sealed):
    module = model(lambda x: reverse(x.tanh()))
    with (
        pytest.raises(poul.Departure, match="Reverse"),
        adopting(sealed, module, torch.device("cpu"), None) as adopted,
    ):
        adopted.advance()
