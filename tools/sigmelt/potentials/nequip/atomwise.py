"""Code for the parts of a layer that concern one atom: linear maps and gates."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from .layout import LayerLayout, Linear
from .network import Activation
from .vectors import Code, Index, Memory, Term, Vector


def mix(
    code: Code,
    terms: Sequence[tuple[Linear, Memory]],
    weights: Memory,
    kind: Index,
    result: Memory,
    add: bool = False,
) -> None:
    """Set `result` to the sum of linear maps of their arguments, or with `add` increase it by that."""
    targets = terms[0][0].targets
    lanes = code.lanes
    code.synchronise()

    def row(
        matrix: Memory, source: Memory, places: range, width: int, k: Index, sums: list[Any]
    ) -> list[Any]:
        columns = [matrix.at(k, width)[n * lanes] for n in range(len(sums) // len(places))]
        factors = (source.at(k).spread(place) for place in places)
        products = (factor * column for factor in factors for column in columns)
        return [total + product for total, product in zip(sums, products, strict=True)]

    for target, (block, width) in enumerate(zip(targets.blocks, targets.widths, strict=True)):
        # As many sums at once as leave registers for the operands. AVX has 16, the others 32.
        room = max(1, (12 if lanes == 8 else 24) // block.size)
        tile = lanes * max(n for n in range(1, room + 1) if width // lanes % n == 0)
        with code.loop(0, width, tile) as column:
            places = [place + n for place in targets.components(target) for n in range(0, tile, lanes)]
            sums: list[Term] = [result.at(column)[place] if add else 0.0 for place in places]
            for linear, source in terms:
                for matrix in (matrix for matrix in linear.matrices if matrix.target == target):
                    start = weights.at(matrix.start).at(kind, matrix.type_stride).at(column)
                    body = partial(row, start, source, linear.sources.components(matrix.source), width)
                    sums = code.fold(linear.sources.blocks[matrix.source].channels, 1, sums, body)
            for place, total in zip(places, sums, strict=True):
                result.at(column)[place] = total
    code.synchronise()


def gate_forward(code: Code, layout: LayerLayout, inputs: Memory, hidden: Memory, outputs: Memory) -> None:
    """Write the code that takes the hidden features through the gate nonlinearity, to `outputs`."""
    for number, gate in enumerate(layout.layer.gates):
        with code.loop(0, layout.outputs.widths[number], code.lanes) as channel:
            before = hidden.at(channel)
            after = outputs.at(channel)
            value = _activate(gate.activation, before[layout.hidden.starts[gate.scalars]])[0] * gate.factor
            for m, place in enumerate(layout.outputs.components(number)):
                result = (
                    value if gate.gated is None else value * before[layout.hidden.components(gate.gated)[m]]
                )
                if gate.carried is not None:
                    result += inputs.at(channel)[layout.inputs.components(gate.carried)[m]]
                after[place] = result


def gate_backward(code: Code, layout: LayerLayout, hidden: Memory, d_outputs: Memory) -> None:
    """Replace the hidden features by the energy's derivatives with respect to them."""
    for number, gate in enumerate(layout.layer.gates):
        with code.loop(0, layout.outputs.widths[number], code.lanes) as channel:
            before = hidden.at(channel)
            scalars = layout.hidden.starts[gate.scalars]
            value, slope = _activate(gate.activation, before[scalars])
            d_after = [
                d_outputs.at(channel)[place] * gate.factor for place in layout.outputs.components(number)
            ]
            d_value = d_after[0]
            if gate.gated is not None:
                d_value = 0.0
                for place, derivative in zip(layout.hidden.components(gate.gated), d_after, strict=True):
                    d_value += derivative * before[place]
                    before[place] = derivative * value
            before[scalars] = d_value * slope


def carry_backward(code: Code, layout: LayerLayout, d_outputs: Memory, d_inputs: Memory) -> None:
    """Write the code that adds the residual connection's share of the gradient to `d_inputs`."""
    for number, gate in enumerate(layout.layer.gates):
        if gate.carried is not None:
            source = d_outputs.at(layout.outputs.starts[number])
            target = d_inputs.at(layout.inputs.starts[gate.carried])
            with code.loop(
                0, layout.outputs.widths[number] * layout.outputs.blocks[number].size, code.lanes
            ) as n:
                target[n] += source[n]


def _activate(name: Activation, x: Vector) -> tuple[Vector, Vector]:
    """Return the function and its slope."""
    sign = x.if_below(0, -1.0, 1.0)
    if name == "abs":
        return x * sign, sign
    small = _exp_of_minus(x * sign * (2.0 if name == "tanh" else 1.0))
    large = 1.0 / (small + 1.0)
    if name == "tanh":
        return (1.0 - small) * large * sign, small * large * large * 4.0
    sigmoid = x.if_below(0, small * large, large)
    if name == "silu":
        return x * sigmoid, sigmoid + x * (small * large * large)
    # log(1 + s) = 2 artanh(s / (2 + s)), whose argument is at most 1/3.
    z = small * (1.0 / (small + 2.0))
    return x.if_below(0, 0.0, x) + z * _series(z * z, [2 / n for n in range(1, 16, 2)]) - math.log(2), sigmoid


def _exp_of_minus(x: Vector) -> Vector:
    # Further down lie the subnormal numbers, which are slow.
    exponent = x.if_below(50, x, 50.0) * -math.log2(math.e)
    whole, power = exponent.split_power_of_two()
    result: Vector = power * _series(
        exponent - whole, [math.log(2) ** n / math.factorial(n) for n in range(8)]
    )
    return result


def _series(x: Vector, coefficients: Sequence[float]) -> Any:
    total: Term = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total
