"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient covariances."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# Adam's decay rates, for the gradient's mean and for its square. The covariances share the second.
_BETA1 = 0.95
_BETA2 = 0.99
_STEPS_BETWEEN_BASES = 20
# A longer side of a matrix is left unrotated: its eigenvectors would cost more than they save.
_LONGEST_SIDE = 400


@dataclass(frozen=True)
class _Part:
    """A stretch of one parameter."""

    parameter: int
    start: int
    stop: int

    def of(self, tensors: Sequence[Tensor]) -> Tensor:
        return tensors[self.parameter].view(-1)[self.start : self.stop]


class _Stack:
    """All matrices of one shape, updated together. Each is (rows, copies, columns); copies share a basis."""

    def __init__(self, parts: list[_Part], shape: tuple[int, int, int], like: Tensor) -> None:
        self.parts = parts
        self.shape = (len(parts), *shape)
        self.sizes = {"rows": shape[0], "columns": shape[2]}
        self.sides = [side for side, size in self.sizes.items() if 1 < size <= _LONGEST_SIDE]
        self.state = {name: like.new_zeros(self.shape) for name in ("mean", "square")}
        for side in self.sides:
            unit = torch.eye(self.sizes[side], dtype=like.dtype, device=like.device).repeat(len(parts), 1, 1)
            self.state |= {f"{side}_covariance": torch.zeros_like(unit), f"{side}_basis": unit}

    def _along(self, side: str, values: Tensor) -> Tensor:
        """View as matrices whose first axis is that side."""
        count = len(self.parts)
        size = self.sizes[side]
        return values.view(count, size, -1) if side == "rows" else values.view(count, -1, size).mT

    def _transformed(self, side: str, values: Tensor, matrices: Tensor) -> Tensor:
        flat = self._along(side, values)
        product = torch.bmm(matrices.mT, flat) if side == "rows" else torch.bmm(flat.mT, matrices)
        return product.view(self.shape)

    def _rotated(self, values: Tensor, back: bool = False) -> Tensor:
        for side in self.sides:
            basis = self.state[f"{side}_basis"]
            values = self._transformed(side, values, basis.mT if back else basis)
        return values

    def _renew_bases(self) -> None:
        mean = self._rotated(self.state["mean"], back=True)
        square = self.state["square"]
        for side in self.sides:
            covariance = self.state[f"{side}_covariance"].double()
            old = self.state[f"{side}_basis"]
            new = torch.linalg.eigh(covariance).eigenvectors.to(old.dtype)
            # Variances mix as the squares of the overlaps, so none is lost when eigenvectors swap or turn.
            square = self._transformed(side, square, torch.bmm(old.mT, new).square())
            self.state[f"{side}_basis"] = new.contiguous()
        self.state |= {"mean": self._rotated(mean), "square": square}

    def direction(self, gradients: Sequence[Tensor], step: int) -> Tensor:
        gradient = torch.stack([part.of(gradients) for part in self.parts]).view(self.shape)
        for side in self.sides:
            flat = self._along(side, gradient)
            self.state[f"{side}_covariance"].baddbmm_(flat, flat.mT, beta=_BETA2, alpha=1 - _BETA2)
        if step % _STEPS_BETWEEN_BASES == 0:
            self._renew_bases()
        gradient = self._rotated(gradient)
        mean = self.state["mean"].lerp_(gradient, 1 - _BETA1)
        square = self.state["square"].mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
        return self._rotated(mean / square.sqrt().add_(1e-9), back=True).view(len(self.parts), -1)


class Soap:
    """The optimiser. `shapes` lists, for each parameter, the arrays that lie one after another in it."""

    def __init__(self, parameters: Sequence[Tensor], shapes: Sequence[Sequence[torch.Size]]) -> None:
        self.parameters = [parameter.detach() for parameter in parameters]
        groups = defaultdict(list)
        for index, blocks in enumerate(shapes):
            start = 0
            for shape in blocks:
                rows, columns = (shape[0], shape[-1]) if len(shape) > 1 else (1, 1)
                key = (rows, shape.numel() // (rows * columns), columns), parameters[index].dtype
                groups[key].append(_Part(index, start, start := start + shape.numel()))
        self.stacks = [
            _Stack(parts, key[0], self.parameters[parts[0].parameter]) for key, parts in groups.items()
        ]

    def step(self, gradients: Sequence[Tensor], step: int, rate: float) -> None:
        """Move the parameters. `step` counts from 0."""
        rate *= (1 - _BETA2 ** (step + 1)) ** 0.5 / (1 - _BETA1 ** (step + 1))
        gradients = [gradient.contiguous() for gradient in gradients]
        for stack in self.stacks:
            for part, direction in zip(stack.parts, stack.direction(gradients, step), strict=True):
                part.of(self.parameters).sub_(direction, alpha=rate)

    def state(self) -> list[Tensor]:
        """Return the arrays that a checkpoint must save, and that a resumed run fills in place."""
        return [stack.state[name] for stack in self.stacks for name in sorted(stack.state)]
