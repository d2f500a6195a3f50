"""From the modules of a stock model to the plain arrays that the fused engine runs.

Every linear part is measured by feeding it unit vectors, so that none of e3nn's conventions is repeated here.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np
import torch

from .network import (
    Activation,
    Array,
    Block,
    Gate,
    Layer,
    Mixing,
    Network,
    Product,
    Readout,
    Repulsion,
    Unsupported,
    monomials,
)
from .parts import LayerParts, Parts, class_name, missing_parts_as_unsupported, take_apart
from .radial import fit_radial

_AFTER_LAYERS = ("ScalarMLP", "PerTypeScaleShift", "ZBL", "AtomwiseReduce")
# Smaller couplings are the rounding of a zero.
_ROUNDING = 1e-6


class _Place(NamedTuple):
    """Where a block lies in one of e3nn's flat vectors."""

    block: Block
    indices: Array  # (channels, size)


def extract(model: Any) -> Network:
    """Return the network of a float64 model, without probes. Raise Unsupported for any unknown part."""
    with missing_parts_as_unsupported(), torch.no_grad():
        return _network(take_apart(model), model.metadata["type_names"].split())


def usual_neighbours(model: Any) -> float:
    """Return how many neighbours an atom had in training: nequip's avg_num_neighbors."""
    return float(np.mean(_norms(take_apart(model).layers[0].block) ** -2))


def _norms(convolution: Any) -> Array:
    if hasattr(convolution, "scatter_norm_factor"):  # from an older nequip
        return np.full((1, 1, 1), convolution.scatter_norm_factor or 1.0)
    norms: Array = convolution.avg_num_neighbors_norm.norm_const.numpy()
    return norms.reshape(-1, 1, 1)


def _network(parts: Parts, elements: list[str]) -> Network:
    last = {class_name(part): part for part in parts.after_layers}
    if unknown := [name for name in last if name not in _AFTER_LAYERS]:
        raise Unsupported(f"it has a {unknown[0]}")
    if getattr(parts.type_embedding, "do_categorical_graph_field_embed", False):
        raise Unsupported("it takes inputs besides the structure")
    embedding = parts.type_embedding.embed_module.weight.numpy()
    cutoffs_A = np.resize(1 / parts.normaliser._rmax_recip.numpy(), (len(elements), len(elements)))

    def radial(layer: LayerParts) -> Callable[[Array], Array]:
        return lambda scaled: layer.block.edge_mlp(parts.radial_basis(torch.tensor(scaled)[:, None])).numpy()

    tables = fit_radial([radial(layer) for layer in parts.layers])
    layers: list[Layer] = []
    used: Sequence[int] = [0]
    for layer_parts, table in zip(parts.layers[::-1], tables[::-1], strict=True):
        layer, used = _layer(layer_parts, embedding, table, used)
        layers.insert(0, layer)
    readout = _readout(last["ScalarMLP"].mlp_module, last["PerTypeScaleShift"], len(elements))
    repulsion = _repulsion(last["ZBL"], parts.bessel, cutoffs_A.max()) if "ZBL" in last else None
    return Network(
        elements, cutoffs_A, harmonic_tables(parts.harmonics), embedding, layers, readout, repulsion, []
    )


def _places(irreps: Any, indices: Array | None = None) -> list[_Place]:
    indices = np.arange(irreps.dim) if indices is None else indices
    spans = zip(irreps, irreps.slices(), strict=True)
    return [_Place(Block(mul, ir.l), indices[span].reshape(mul, -1)) for (mul, ir), span in spans]


def _layer(
    parts: LayerParts, embedding: Array, table: Array, wanted: Sequence[int]
) -> tuple[Layer, list[int]]:
    """Return what it takes to make the `wanted` output blocks, and which input blocks that reads."""
    conv = parts.block
    product = parts.product
    inputs = _places(product.irreps_in1)
    messages = _places(product.irreps_out)
    hidden, gates = _gates(parts, wanted)
    paths = [messages[instruction.i_out] for instruction in product.instructions]
    to_hidden = _mixings([conv.linear_2], product.irreps_out.dim, paths, hidden)
    direct = []
    if conv.sc is not None:
        by_type = [lambda x, row=row: conv.sc(x, torch.tensor(row).expand(len(x), -1)) for row in embedding]
        direct = _mixings(by_type, product.irreps_in1.dim, inputs, hidden)
    kept = sorted({mixing.source for mixing in to_hidden})
    products = [_product(parts, number, table) for number in kept]
    carried = {gate.carried for gate in gates if gate.carried is not None}
    used = sorted({*(p.source for p in products), *(mixing.source for mixing in direct), *carried})
    live = [inputs[number] for number in used]
    norms = _norms(conv)
    layer = Layer(
        [place.block for place in live],
        [
            replace(m, weights=m.weights * norms)
            for m in _mixings([conv.linear_1], product.irreps_in1.dim, live, live)
        ],
        [replace(p, source=used.index(p.source)) for p in products],
        [place.block for place in hidden],
        [replace(mixing, source=kept.index(mixing.source)) for mixing in to_hidden],
        [replace(mixing, source=used.index(mixing.source)) for mixing in direct],
        [gate if gate.carried is None else replace(gate, carried=used.index(gate.carried)) for gate in gates],
    )
    return layer, used


def _gates(parts: LayerParts, wanted: Sequence[int]) -> tuple[list[_Place], list[Gate]]:
    gate = parts.gate
    scalar_at, gate_at, gated_at = (
        x.numpy().astype(int) for x in gate.sc(torch.arange(gate.irreps_in.dim).double())
    )
    scalars = _places(gate.act_scalars.irreps_in, scalar_at)
    gated = _places(gate.irreps_gated, gated_at)
    arguments = scalars + _places(gate.act_gates.irreps_in, gate_at)
    functions = [*gate.act_scalars.acts, *gate.act_gates.acts]
    if len(arguments) != len(scalars) + len(gated):
        raise Unsupported("it lists one kind of feature twice")
    hidden: list[_Place] = []
    gates = []
    for number in wanted:
        function = functions[number]
        at = len(hidden)
        is_gated = number >= len(scalars)
        if (name := function.f.__name__) not in get_args(Activation):
            raise Unsupported(f"its activation is {name}")
        hidden += [arguments[number], gated[number - len(scalars)]] if is_gated else [arguments[number]]
        factor = 1.0 if function._is_id else float(function.cst)
        gates.append(Gate(name, factor, at, at + 1 if is_gated else None, number if parts.resnet else None))
    return hidden, gates


def _mixings(maps: Sequence[Any], width: int, sources: list[_Place], targets: list[_Place]) -> list[Mixing]:
    """Measure equivariant linear maps, for which one component of each block stands for all."""
    mixings = []
    for source, (block, indices) in enumerate(sources):
        units = torch.zeros(block.channels, width, dtype=torch.float64)
        units[np.arange(block.channels), indices[:, 0]] = 1
        responses = np.stack([linear(units).numpy() for linear in maps])
        for target, place in enumerate(targets):
            if (weights := responses[:, :, place.indices[:, 0]]).any():
                mixings.append(Mixing(source, target, weights))
    return mixings


def _product(parts: LayerParts, number: int, table: Array) -> Product:
    product = parts.product
    path = product.instructions[number]
    first = parts.first_weights[number]
    channels = path.path_shape[0]
    a = _places(product.irreps_in1)[path.i_in1].indices[0]
    b = _places(product.irreps_in2)[path.i_in2].indices[0]
    rows = np.arange(len(a) * len(b))
    x, y, w = (
        np.zeros((len(rows), n))
        for n in (product.irreps_in1.dim, product.irreps_in2.dim, product.weight_numel)
    )
    x[rows, np.repeat(a, len(b))] = y[rows, np.tile(b, len(a))] = w[:, first] = 1
    result = product(*map(torch.tensor, (x, y, w))).numpy()
    coupling = result[:, _places(product.irreps_out)[path.i_out].indices[0]].reshape(len(a), len(b), -1)
    # With the commonest coupling scaled to 1, the simple products need no constants at all.
    sizes = abs(coupling[abs(coupling) > _ROUNDING])
    scale = sizes[np.isclose(sizes, sizes[:, None]).sum(1).argmax()]
    weights = table[:, :, first : first + channels] * scale
    return Product(path.i_in1, _tidy(coupling / scale), weights.astype(np.float32))


def _tidy(coefficients: Array) -> Array:
    """Make exact the whole numbers that rounding has blurred, and the same on every machine the rest."""
    whole = coefficients.round()
    return np.where(abs(coefficients - whole) < _ROUNDING, whole, coefficients).astype(np.float32) + 0


def harmonic_tables(module: Any) -> list[Array]:
    """Return `Network.harmonics` for nequip's module of spherical harmonics."""
    degrees = [ir.l for _, ir in module.irreps_edge_sh]
    if degrees != list(range(len(degrees))):
        raise Unsupported(f"its edge harmonics are {module.irreps_edge_sh}")
    units = np.random.default_rng(0).normal(size=(20 * len(degrees) ** 2, 3))
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    values = module.sh(torch.tensor(units)).numpy()
    designs = [np.prod(units[:, None] ** np.array(monomials(degree)), axis=2) for degree in degrees]
    return [_tidy(np.linalg.lstsq(d, values[:, n**2 : (n + 1) ** 2])[0]) for n, d in enumerate(designs)]


def _readout(function: Any, scaling: Any, n_types: int) -> Readout:
    limit = 32.0
    arguments = torch.linspace(-limit, limit, 8193, dtype=torch.float64)
    linear = [function]
    activation = arguments
    if function.is_nonlinear:
        linear = function.mlp[::2]
        activation = function.mlp[1](arguments)
    matrices = [
        part(torch.eye(n, dtype=torch.float64)).numpy()
        for part, n in zip(linear, function.dims, strict=False)
    ]
    scales_eV = np.resize(scaling.scales.numpy() if scaling.has_scales else 1.0, n_types)
    shifts_eV = np.resize(scaling.shifts.numpy() if scaling.has_shifts else 0.0, n_types)
    return Readout(matrices, activation.numpy(), limit, scales_eV, shifts_eV)


def _repulsion(module: Any, bessel: Any, cutoff_A: float) -> Repulsion:
    """ZBL has one screening function for all elements, whose length falls as Z_a^0.23 + Z_b^0.23 grows."""
    charges = module.atomic_numbers.numpy()
    step_A = 0.002
    # As for two protons, whose energy is measured.
    inverse_lengths = np.add.outer(charges**0.23, charges**0.23) / 2 / step_A
    distances_A = (
        torch.arange(int(inverse_lengths.max() * cutoff_A) + 5).double().mul(step_A).clamp(min=1e-30)
    )
    zeros = torch.zeros(2, len(distances_A), dtype=torch.long)
    screening = module._zbl(torch.ones(1).double(), distances_A, zeros[0, :1], zeros, 1.0) * distances_A
    # Older releases of nequip use the radial basis's envelope.
    envelope = getattr(module, "cutoff", bessel.cutoff)(torch.linspace(0, 1, 4097, dtype=torch.float64))
    strengths_eV_A = float(module._qqr2exesquare) * np.outer(charges, charges)
    return Repulsion(strengths_eV_A, inverse_lengths, screening.numpy(), envelope.numpy())
