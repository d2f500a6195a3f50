"""A NequIP model's own weights, run through the compiled convolution.

Features are kept as one array (n_atoms, 2l + 1, channels) for each irrep, so every other step of a layer is a
plain matrix product.
"""

from math import sqrt
from typing import Any

import torch
from e3nn import o3
from nequip.data import AtomicDataDict as Keys
from torch import Tensor

from sigmelt.numerics.jit import whole_vectors
from sigmelt.potentials.nequip.network import Unsupported
from sigmelt.potentials.nequip.parts import LayerParts, Parts

from .convolution import Edges, convolve, spline_coefficients
from .harmonics import Harmonics
from .kernels import GROUP, Block, Layout, TensorPath

Features = dict[str, Tensor]


def weight_blocks(module: Any) -> list[Tensor]:
    """Return an e3nn module's flat weights as one view for each of its instructions."""
    shapes = [torch.Size(instruction.path_shape) for instruction in module.instructions]
    parts = module.weight.split([shape.numel() for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _names(irreps: Any) -> list[str]:
    names = [str(irrep) for _, irrep in irreps]
    if len(set(names)) < len(names):
        raise Unsupported(f"an irrep comes twice in {irreps}")
    return names


def _layout(parts: LayerParts) -> Layout:
    """The kernels' arrays have each path's channels in whole groups."""
    product = parts.product
    names = _names(product.irreps_out.simplify())
    paths = []
    n_weights = 0
    for step in product.instructions:
        channels, source = product.irreps_in1[step.i_in1]
        harmonic = product.irreps_in2[step.i_in2].ir
        target = product.irreps_out[step.i_out].ir
        coupling = o3.wigner_3j(source.l, harmonic.l, target.l, dtype=torch.float64) * step.path_weight
        places = (coupling.abs() > 1e-10).nonzero().tolist()
        paths.append(
            TensorPath(
                source=step.i_in1,
                target=names.index(str(target)),
                first_harmonic=product.irreps_in2.slices()[step.i_in2].start,
                first_channel=len(_are_used(product.irreps_out[: step.i_out], str(target))),
                first_weight=n_weights,
                terms=tuple((i, j, k, float(coupling[i, j, k])) for i, j, k in places),
            )
        )
        n_weights += whole_vectors(channels, GROUP)
    inputs = tuple(Block(irrep.dim, whole_vectors(mul, GROUP)) for mul, irrep in product.irreps_in1)
    outputs = tuple(Block(o3.Irrep(name).dim, len(_are_used(product.irreps_out, name))) for name in names)
    harmonic_dims = tuple(irrep.dim for _, irrep in product.irreps_in2)
    return Layout(inputs, outputs, tuple(paths), harmonic_dims, n_weights)


def _are_used(irreps: Any, name: str) -> list[bool]:
    """Return which of the kernels' channels of one irrep are the model's, and not filling for a group."""
    return [n < mul for mul, irrep in irreps if str(irrep) == name for n in range(whole_vectors(mul, GROUP))]


def _filled(block: Tensor) -> Tensor:
    missing = -block.shape[-1] % GROUP
    return torch.nn.functional.pad(block, (0, missing)) if missing else block


class _Linear:
    def __init__(self, module: Any) -> None:
        self.module = module
        names = _names(module.irreps_in)
        self.steps = [(names[step.i_in], step.path_weight) for step in module.instructions]

    def __call__(self, x: Features, factor: float = 1.0) -> Features:
        blocks = zip(self.steps, weight_blocks(self.module), strict=True)
        return {name: x[name] @ (weight * (scale * factor)) for (name, scale), weight in blocks}


class _SelfConnection:
    """e3nn multiplies out the atom's embedding for every atom. Here that is done once for each element."""

    def __init__(self, module: Any) -> None:
        self.module = module
        names = _names(module.irreps_in1)
        self.steps = [
            (names[step.i_in1], step.path_weight / sqrt(module.irreps_in1[step.i_in1].ir.dim))
            for step in module.instructions
        ]

    def __call__(self, x: Features, embeddings: Tensor, membership: Tensor) -> Features:
        out = {}
        for (name, scale), weight in zip(self.steps, weight_blocks(self.module), strict=True):
            by_element = x[name] if len(embeddings) == 1 else (x[name][..., None] * membership).flatten(2)
            matrices = torch.bmm((embeddings * scale).expand(len(weight), -1, -1), weight)
            out[name] = by_element @ matrices.flatten(0, 1)
        return out


class _Layer:
    def __init__(self, parts: LayerParts) -> None:
        self.block = parts.block
        self.gate = parts.gate
        self.resnet = parts.resnet
        self.before = _Linear(self.block.linear_1)
        self.after = _Linear(self.block.linear_2)
        self.self_connection = _SelfConnection(self.block.sc) if self.block.sc is not None else None
        self.layout = _layout(parts)
        self.inputs = _names(self.block.linear_1.irreps_out)
        self.outputs = _names(self.block.linear_2.irreps_in)
        self.path_widths = [path.path_shape[0] for path in parts.product.instructions]
        used = {name: torch.tensor(_are_used(parts.product.irreps_out, name)) for name in self.outputs}
        self.kept = {name: mask.nonzero()[:, 0] for name, mask in used.items() if not mask.all()}
        self.scalars = list(zip(_names(self.gate.irreps_scalars), self.gate.act_scalars.acts, strict=True))
        self.gated = _names(self.gate.irreps_gated)
        self.gate_widths = [mul for mul, _ in self.gate.irreps_gated]

    def messages(self, x: Features, data: dict[str, Tensor], edges: Edges, embedding: Tensor) -> Features:
        norm = self.block.avg_num_neighbors_norm.norm_const
        if norm.numel() == 1:
            mixed = self.before(x, float(norm))
        else:
            factors = norm[data[Keys.ATOM_TYPE_KEY].view(-1), :, None]
            mixed = {name: block * factors for name, block in self.before(x).items()}
        table = spline_coefficients(self.block.edge_mlp(embedding))
        if self.kept:
            table = torch.cat([_filled(part) for part in table.split(self.path_widths, 1)], 1)  # type: ignore[no-untyped-call]
        geometry = data[Keys.EDGE_ATTRS_KEY], data[Keys.NORM_LENGTH_KEY].float()
        blocks = convolve(
            self.layout, edges, table, *geometry, [_filled(mixed[name]) for name in self.inputs]
        )
        summed = dict(zip(self.outputs, blocks, strict=True))
        return self.after(summed | {name: summed[name].index_select(2, n) for name, n in self.kept.items()})

    def activated(self, x: Features) -> Features:
        out = {}
        if self.gated:
            # The gates follow the plain scalars of their parity.
            name = str(self.gate.irreps_gates[0].ir)
            width = sum(self.gate_widths)
            x[name], gates = x[name].split([x[name].shape[2] - width, width], 2)  # type: ignore[no-untyped-call]
            factors = self.gate.act_gates.acts[0](gates).split(self.gate_widths, 2)
            out = {name: x[name] * factor for name, factor in zip(self.gated, factors, strict=True)}
        return {name: activation(x[name]) for name, activation in self.scalars} | out


class FastEnergy(torch.nn.Module):
    """Stands in for the chain of modules that gives a model's energy. Edges must be sorted by centre."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.irreps_in: dict[str, Any] = {}
        self.irreps_out: dict[str, Any] = {}
        if parts.type_embedding.embed_module.weight.dtype != torch.float32:
            raise Unsupported("its weights are not float32")
        self.parts = parts
        self.harmonics = Harmonics(parts.harmonics)
        self.layers = [_Layer(layer) for layer in parts.layers]

    def forward(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return nequip's dictionary of a batch, with the energies added under nequip's keys."""
        parts = self.parts
        for module in parts.type_embedding, parts.normaliser:
            data = module(data)
        units = data[Keys.EDGE_VECTORS_KEY] / data[Keys.EDGE_LENGTH_KEY]
        data[Keys.EDGE_ATTRS_KEY] = self.harmonics(units.float())
        types = data[Keys.ATOM_TYPE_KEY].view(-1)
        edges = Edges.of(len(types), data[Keys.EDGE_INDEX_KEY], data[Keys.NORM_LENGTH_KEY])
        radial_basis = parts.radial_basis(edges.samples)
        present = types.unique()  # type: ignore[no-untyped-call]
        embeddings = parts.type_embedding.embed_module(present)
        membership = (types[:, None, None, None] == present).float()
        x = {"0e": data[Keys.NODE_FEATURES_KEY][:, None]}
        for layer in self.layers:
            out = layer.messages(x, data, edges, radial_basis)
            if layer.self_connection:
                kept = layer.self_connection(x, embeddings, membership)
                out |= {name: out[name] + block for name, block in kept.items()}
            out = layer.activated(out)
            x = {name: x[name] + block for name, block in out.items()} if layer.resnet else out
        data[Keys.NODE_FEATURES_KEY] = x["0e"][:, 0]
        for module in parts.after_layers:
            data = module(data)
        return data
