"""The training loop. It advances one batch at a time, and its whole state can be saved between any two."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil, isfinite

import numpy as np
import torch
from torch import Tensor

from libsigio.errors import InputError

from ..settings import Weights
from .batches import Graph
from .loss import Residuals
from .model import Network
from .optimiser import Soap

_WARM_UP_STEPS = 50
# The rate falls in a straight line to zero over this last share of the run.
_FALLING_SHARE = 0.8
_LONGEST_AVERAGE_STEPS = 200


@dataclass(frozen=True)
class Plan:
    epochs: int
    patience: int
    batch_size: int
    learning_rate: float
    weights: Weights
    seed: int


@dataclass
class Progress:
    step: int = 0
    offset_eV: float = 0.0
    best_loss: float | None = None
    best_epoch: int = 0


@dataclass(frozen=True)
class Score:
    """On the validation set. An RMSE is None where there is no such label."""

    loss: float
    energy_meV_per_atom: float | None
    force_eV_per_A: float | None


class Trainer:
    def __init__(
        self, network: Network, training: Sequence[Graph], validation: Sequence[Graph], plan: Plan
    ) -> None:
        self.network, self.training, self.validation, self.plan = network, training, validation, plan
        self.optimiser = Soap(network.parameters, network.shapes)
        self.current = self.optimiser.parameters
        # Validation judges a running average of the weights, which single batches do not shake.
        self.average, self.best = ([weight.clone() for weight in self.current] for _ in range(2))
        self.steps_per_epoch = ceil(len(training) / plan.batch_size)
        self.atoms_per_frame = float(np.mean([len(graph.frame.numbers) for graph in training]))
        self.progress = Progress()

    @property
    def epoch(self) -> int:
        """How many are complete."""
        return self.progress.step // self.steps_per_epoch

    @property
    def finished(self) -> bool:
        return self.epoch >= min(self.plan.epochs, self.progress.best_epoch + self.plan.patience)

    def state(self) -> list[Tensor]:
        """Return every array that training changes."""
        shifts = [] if self.network.shifts_eV is None else [self.network.shifts_eV]
        return [*self.current, *self.average, *self.best, *shifts, *self.optimiser.state()]

    def advance(self) -> Score | None:
        """Train on one batch. At the end of an epoch, return the validation score if there is such a set."""
        plan, step = self.plan, self.progress.step
        order = np.random.default_rng([plan.seed, self.epoch]).permutation(len(self.training))
        batch = [self.training[index] for index in order[step % self.steps_per_epoch :: self.steps_per_epoch]]
        residuals = Residuals.of([graph.frame for graph in batch], self.network(batch))
        loss = (
            residuals.loss(self._offset_eV(residuals), plan.weights, self.atoms_per_frame) / plan.batch_size
        )
        if not isfinite(loss.item()):
            cause = f"training diverged in epoch {self.epoch + 1}"
            raise InputError("--learning-rate", cause, f"Give a rate below {plan.learning_rate:g}")
        gradients = torch.autograd.grad(loss, self.network.parameters, materialize_grads=True)
        total = plan.epochs * self.steps_per_epoch
        share = min((step + 1) / min(_WARM_UP_STEPS, total / 5), 1, (1 - step / total) / _FALLING_SHARE)
        self.optimiser.step(gradients, step, plan.learning_rate * share)
        newest = max(1 / min(self.steps_per_epoch, _LONGEST_AVERAGE_STEPS), 4 / (step + 4))
        for average, weight in zip(self.average, self.current, strict=True):
            average.lerp_(weight, newest)
        self.progress.step += 1
        return None if self.progress.step % self.steps_per_epoch else self._end_epoch()

    def _offset_eV(self, residuals: Residuals) -> Tensor | float:
        """The error that all energies share is left to the shifts, which are fitted exactly at the end.

        Charging the network for it would bury the differences between frames, which are all that matter.
        """
        if self.network.shifts_eV is None or not len(residuals.energies_eV):
            return 0.0
        earlier, mean = self.progress.offset_eV, residuals.energies_eV.mean()
        self.progress.offset_eV += (mean.item() - earlier) / 4
        return mean if len(residuals.energies_eV) > 1 else earlier

    def _end_epoch(self) -> Score | None:
        score = self._validate() if self.validation else None
        if score is None or self.progress.best_loss is None or score.loss < self.progress.best_loss:
            self.progress.best_loss, self.progress.best_epoch = score.loss if score else None, self.epoch
            _assign(self.best, self.average)
        return score

    def _validate(self) -> Score:
        with self._using(self.average):
            parts = [Residuals.of(*output) for output in self.network.outputs(self.validation)]
        residuals = Residuals(*map(torch.cat, zip(*parts, strict=True)))
        energies_eV, forces, _ = residuals
        free = self.network.shifts_eV is not None and len(energies_eV) > 1
        offset_eV = energies_eV.mean().item() if free else self.progress.offset_eV
        loss = residuals.loss(offset_eV, self.plan.weights, self.atoms_per_frame).item() / len(
            self.validation
        )
        errors = 1000 * (energies_eV - offset_eV), forces
        return Score(loss, *(e.square().mean().sqrt().item() if len(e) else None for e in errors))

    @contextmanager
    def _using(self, weights: list[Tensor]) -> Iterator[None]:
        kept = [weight.clone() for weight in self.current]
        _assign(self.current, weights)
        yield
        _assign(self.current, kept)

    def keep_best(self) -> None:
        """End the training: give the model its best weights, and the shifts that go with them."""
        _assign(self.current, self.best)
        self.network.fit_shifts(self.training)


def _assign(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
