"""Encoders trained for a task: as they come, or so as to hide an attribute."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from poul.lab.studies.attacker import HIDDEN, LEARNING_RATE, batches, descend, network

WIDE, CODE = 128, 32
DISCRIMINATOR_STEPS = 4  # with one, the encoder outruns it and hides nothing


class Encoded(nn.Module):
    """An encoder and a classifier. A `noisy` one draws its code from a Gaussian, also after training."""

    def __init__(self, inputs: int, classes: int, noisy: bool = False) -> None:
        super().__init__()
        self.noisy = noisy
        self.encoder = network(inputs, WIDE, 2 * CODE if noisy else CODE)
        self.head = nn.Linear(CODE, classes)

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The code, and the mean divergence of its distribution from the standard Gaussian."""
        found = self.encoder(x)
        if not self.noisy:
            return found.relu(), torch.zeros(())
        centre, log_variance = found.chunk(2, dim=1)
        divergence = (centre.square() + log_variance.exp() - log_variance - 1).sum(dim=1).mean() / 2
        return centre + torch.randn_like(centre) * (log_variance / 2).exp(), divergence

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encode(x)[0])
        return logits


def _adam(*modules: nn.Module) -> torch.optim.Adam:
    return torch.optim.Adam(nn.ModuleList(modules).parameters(), LEARNING_RATE, fused=True)


def _every_batch(count: int, epochs: int) -> list[Tensor]:
    return [batch for _ in range(epochs) for batch in batches(torch.arange(count))]


def uncensored(x: Tensor, y: Tensor, classes: int, epochs: int) -> Encoded:
    model = Encoded(x.shape[1], classes)
    optimizer = _adam(model)
    for batch in _every_batch(len(x), epochs):
        descend(optimizer, functional.cross_entropy(model(x[batch]), y[batch]))
    return model


def adversarial(x: Tensor, y: Tensor, classes: int, epochs: int, secret: Tensor, gamma: float) -> Encoded:
    """A discriminator learns the attribute from the code, and the encoder gains `gamma` times its loss."""
    model, discriminator = Encoded(x.shape[1], classes), network(CODE, HIDDEN, int(secret.max()) + 1)
    own, opposing = _adam(model), _adam(discriminator)
    for batch in _every_batch(len(x), epochs):
        code, _ = model.encode(x[batch])
        for _ in range(DISCRIMINATOR_STEPS):
            descend(opposing, functional.cross_entropy(discriminator(code.detach()), secret[batch]))
        confusion = functional.cross_entropy(discriminator(code), secret[batch])
        descend(own, functional.cross_entropy(model.head(code), y[batch]) - gamma * confusion)
    return model


def information_theoretic(
    x: Tensor, y: Tensor, classes: int, epochs: int, secret: Tensor, beta: float, lambda_: float
) -> Encoded:
    """Variational bounds on what the code tells of the input (`beta`) and of the attribute (`lambda_`).

    A decoder that is told the attribute must rebuild the input, so the code gains nothing by carrying it.
    """
    told = functional.one_hot(secret).float()
    model, decoder = Encoded(x.shape[1], classes, noisy=True), network(CODE + told.shape[1], WIDE, x.shape[1])
    optimizer = _adam(model, decoder)
    for batch in _every_batch(len(x), epochs):
        code, divergence = model.encode(x[batch])
        misfit = (decoder(torch.cat([code, told[batch]], dim=1)) - x[batch]).square().sum(dim=1).mean() / 2
        task = functional.cross_entropy(model.head(code), y[batch])
        descend(optimizer, task + (beta + lambda_) * divergence + lambda_ * misfit)
    return model
