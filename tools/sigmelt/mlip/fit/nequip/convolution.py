"""The compiled convolution as a torch operation that can be differentiated twice.

Only what training asks for is provided: first the gradient by the geometry, with `create_graph=True`, and
then the gradient by the weights of anything built from the two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmelt.numerics.splines import bspline_weights

from . import kernels
from .kernels import Layout

# Over the whole cutoff. The spline's error falls as the fourth power.
INTERVALS = 192


@dataclass(frozen=True)
class Edges:
    """A graph whose edges are sorted by the atom that receives them, and their places in a radial table."""

    n_atoms: int
    arrays: dict[str, Tensor]
    samples: Tensor  # (n_samples, 1), the distances over the cutoff at which to evaluate a radial function

    @classmethod
    def of(cls, n_atoms: int, edge_index: Tensor, reduced_length: Tensor) -> Edges:
        """Return the edges of nequip's `edge_index`, (2, n_edges), whose r / cutoff is `reduced_length`."""
        # Pairs with a cutoff of their own reach past 1, where every radial function is zero.
        place = reduced_length.detach().view(-1).double().mul(INTERVALS).clamp(max=INTERVALS + 3)
        interval = place.long()
        first = int(interval.min()) if len(place) else INTERVALS
        values, slopes = bspline_weights(place - interval)
        arrays = {
            "starts": torch.searchsorted(
                edge_index[0].contiguous(), torch.arange(n_atoms + 1), out_int32=True
            ),
            "sources": edge_index[1].int(),
            "knots": (interval - first).int(),
            "basis": torch.stack(values, 1).float(),
            "slopes": (torch.stack(slopes, 1) * INTERVALS).float(),
        }
        samples = torch.arange(first - 2, INTERVALS + 7, dtype=torch.float64).abs() / INTERVALS
        return cls(n_atoms, arrays, samples[:, None])


def spline_coefficients(sampled: Tensor) -> Tensor:
    """Return the B-spline coefficients of a function, from its values at `Edges.samples`.

    They are c_k = (8 f_k − f_(k−1) − f_(k+1)) / 6, which is exact for cubics. The shapes are (n_samples,
    n_weights) → (n_samples − 2, n_weights).
    """
    return torch.lerp(sampled[1:-1], (sampled[:-2] + sampled[2:]) / 2, -1 / 3)


def convolve(
    layout: Layout, edges: Edges, table: Tensor, y: Tensor, r: Tensor, x: Sequence[Tensor]
) -> list[Tensor]:
    """Return the output blocks. `y` holds the edges' harmonics, and `r` their lengths over the cutoff."""
    return list(_Convolution.apply(layout, edges, table, y, r, *x))


def _run(body: Callable[..., None], layout: Layout, edges: Edges, **given: Tensor | Sequence[Tensor]) -> None:
    arrays = dict(edges.arrays)
    for name, value in given.items():
        if isinstance(value, Tensor):
            arrays[name] = value.contiguous()
        else:
            arrays |= {f"{name}{index}": block.contiguous() for index, block in enumerate(value)}
    addresses = [arrays[name].data_ptr() if name in arrays else 0 for name in layout.arrays()]
    kernels.compiled(layout)(np.array([edges.n_atoms, *addresses], np.int64), kernels.BODIES.index(body))


def _zeros(*tensors: Tensor) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape) for tensor in tensors]


def _outputs(layout: Layout, edges: Edges) -> list[Tensor]:
    return [torch.empty(edges.n_atoms, b.dim, b.channels, dtype=torch.float32) for b in layout.outputs]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layout: Layout, edges: Edges, table: Tensor, y: Tensor, r: Tensor, *x: Tensor
    ) -> Any:
        ctx.graph = layout, edges
        ctx.save_for_backward(table, y, *x)
        out = _outputs(layout, edges)
        _run(kernels.forward, layout, edges, table=table, y=y, x=x, out=out)
        return tuple(out)

    @staticmethod
    def backward(ctx: Any, *g: Tensor) -> Any:
        table, y, *x = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, None, None, *_GeometryGradient.apply(*ctx.graph, table, y, *x, *g)
        gtable, *gx = _zeros(table, *x)
        _run(kernels.weight_gradient, *ctx.graph, table=table, y=y, x=x, g=g, gtable=gtable, gx=gx)
        return None, None, gtable, None, None, *gx


class _GeometryGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: Layout, edges: Edges, table: Tensor, y: Tensor, *blocks: Tensor) -> Any:
        ctx.graph = layout, edges
        ctx.save_for_backward(table, y, *blocks)
        x = blocks[: len(layout.inputs)]
        g = blocks[len(layout.inputs) :]
        *starts, width = layout.edge_columns()
        gedge = y.new_zeros(len(y), width)
        gx = _zeros(*x)
        _run(kernels.geometry_gradient, layout, edges, table=table, y=y, x=x, g=g, gedge=gedge, gx=gx)
        parts = zip(starts, layout.harmonic_dims, strict=True)
        gy = torch.cat([gedge.narrow(1, start + 1, dim) for start, dim in parts], 1)
        return gy, gedge[:, starts].sum(1, keepdim=True), *gx

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dr: Tensor, *dx: Tensor) -> Any:
        layout, edges = ctx.graph
        table, y, *blocks = ctx.saved_tensors
        x = blocks[: len(dx)]
        g = blocks[len(dx) :]
        out = _outputs(layout, edges)
        gtable, *gx = _zeros(table, *x)
        shared: dict[str, Any] = {"table": table, "y": y, "x": x, "dy": dy, "dx": dx}
        shared["dbasis"] = edges.arrays["slopes"] * dr
        _run(kernels.change, layout, edges, out=out, **shared)
        _run(kernels.change_gradient, layout, edges, g=g, gtable=gtable, gx=gx, **shared)
        return None, None, gtable, None, *gx, *out
