"""One model's machine code: a series of passes over the atoms, between which the threads wait for each other.

Pass 0 embeds the elements, the next go up the layers, and as many again come back down with the gradient.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sigmelt.numerics.cache import digest
from sigmelt.numerics.jit import kernel

from .atomwise import carry_backward, gate_backward, gate_forward, mix
from .convolution import Neighbourhood, convolve, convolve_backward, coupled_size
from .layout import Layout
from .network import Array
from .vectors import Code, Index, Memory

# Given a slab's table, run the passes in range(first, last).
Passes = Callable[[Array, int, int], None]
_SLOTS_PER_LAYER = 3
_compiled: dict[str, Passes] = {}


class Slot(IntEnum):
    """A slab's table of 64-bit integers: counts, then addresses, the last three for each layer."""

    FIRST_ATOM = 0
    LAST_ATOM = 1
    SLAB_COUNT = 2
    ALL_TABLES = 3  # every slab's table, one after another
    TOUCHED = 4  # int32 (n_atoms,): whether this slab adds to that atom's D_SENT
    TYPES = 5  # int32 (n_atoms,)
    EDGE_ENDS = 6  # int32 (the slab's atoms + 1,)
    EDGES = 7
    GRADIENTS = 8
    STATE = 9
    WEIGHTS = 10
    SCRATCH = 11
    RADIAL = 12
    SENT = 13
    D_SENT = 14  # the slab's own, zero between steps


def slot_of(slot: Slot, layer: int) -> int:
    """Return the place in a slab's table of one layer's RADIAL, SENT or D_SENT."""
    return slot.value + layer * _SLOTS_PER_LAYER


def scratch_size(layout: Layout) -> int:
    """Return how many floats of scratch space one atom's passes need."""
    return max(max(layer.outputs.size, layer.messages.size + coupled_size(layer)) for layer in layout.layers)


def code_name(layout: Layout) -> str:
    """Return a hash of all that the machine code depends on."""
    return digest([*layout.signature(), *sorted(Path(__file__).parent.rglob("*.py"))])


def pass_bodies(layout: Layout) -> list[Callable[[Atom], None]]:
    """Return, for each pass in turn, what writes its code for one atom."""
    layers = range(len(layout.layers))
    return [
        _embed,
        *(partial(_forward, n) for n in layers),
        *(partial(_backward, n) for n in reversed(layers)),
    ]


def compile_passes(layout: Layout, bodies: Sequence[Callable[[Atom], None]]) -> Passes:
    """Return the function that runs the model's passes. Models of one shape share it."""
    name = code_name(layout)
    if name not in _compiled:

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            table = context.make_array(signature.args[0])(context, builder, arguments[0]).data
            for number, body in enumerate(bodies):
                function = _function(layout, body, builder.module, table.type, f"pass_{number}_{name}")
                with builder.if_then(builder.icmp_signed("==", arguments[1], arguments[1].type(number))):
                    builder.call(function, [table])

        run_pass: Any = intrinsic(lambda _, table, number: (types.void(table, types.int64), generate))

        def run(table: Array, first: int, last: int) -> None:
            for number in range(first, last):
                run_pass(table, number)

        run.__qualname__ = f"passes_{name}"
        _compiled[name] = kernel(run)
    return _compiled[name]


def _function(layout: Layout, body: Callable[[Atom], None], module: Any, table_type: Any, name: str) -> Any:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [table_type]), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.alignstack = 64  # or spilled registers straddle cache lines
    code = Code(ir.IRBuilder(function.append_basic_block()), layout.lanes)
    table = function.args[0]
    with code.loop(code.word(table, Slot.FIRST_ATOM), code.word(table, Slot.LAST_ATOM)) as index:
        body(Atom(code, layout, table, index))
    code.builder.ret_void()
    return function


class Atom:
    """The addresses of what concerns one atom."""

    def __init__(self, code: Code, layout: Layout, table: Any, index: Index) -> None:
        self.code = code
        self.layout = layout
        self.table = table
        self.index = index
        self.weights = self.array(Slot.WEIGHTS, constant=True)
        self.scratch = self.array(Slot.SCRATCH).at(index, code.scratch_stride)
        self.kind = self.array(Slot.TYPES).integer(index)
        state = self.array(Slot.STATE).at(index, layout.state_size)
        self.inputs = [state.at(n) for n in layout.inputs_at]
        self.hidden = [state.at(n) for n in layout.hidden_at]

    def array(self, slot: Slot, layer: int = 0, constant: bool = False) -> Memory:
        """Return the start of the array whose address is in a slot of the slab's table."""
        return self.code.memory(self.code.word(self.table, slot_of(slot, layer)), constant)

    def around(self, layer: int) -> Neighbourhood:
        """Return this atom's edges, with one layer's tables."""
        ends = self.array(Slot.EDGE_ENDS).at(self.index).at(self.code.word(self.table, Slot.FIRST_ATOM), -1)
        edges = self.array(Slot.EDGES, constant=True)
        radial, sent = (self.array(slot, layer, constant=True) for slot in (Slot.RADIAL, Slot.SENT))
        harmonics = self.layout.network.harmonics
        return Neighbourhood(ends.integer(0), ends.integer(1), edges, radial, sent, harmonics)

    def send(self, number: int) -> None:
        """Write the code for the linear map from a layer's inputs to what the neighbours receive."""
        layer = self.layout.layers[number]
        sent = self.array(Slot.SENT, number).at(self.index, layer.inputs.size)
        mix(self.code, [(layer.send, self.inputs[number])], self.weights, self.kind, sent)

    def collect(self, number: int) -> None:
        """Write the code that sums every slab's D_SENT of this atom into the scratch, and clears them."""
        code = self.code
        size = self.layout.sent_sizes[number]
        stride = slot_of(Slot.RADIAL, len(self.layout.layers))
        self.scratch.clear(size)
        tables = code.builder.inttoptr(code.word(self.table, Slot.ALL_TABLES), self.table.type)
        with code.loop(0, code.word(self.table, Slot.SLAB_COUNT)) as slab:
            table = code.builder.gep(tables, [code.builder.mul(slab, slab.type(stride))])
            other = Atom(code, self.layout, table, self.index)
            share = other.array(Slot.D_SENT, number).at(self.index, size)
            touched = other.array(Slot.TOUCHED).integer(self.index)
            with code.unless_zero(touched), code.loop(0, size, code.lanes) as place:
                self.scratch[place] += share[place]
                share[place] = 0.0

    def send_back(self, number: int) -> None:
        """Write the code that adds the derivatives by what this atom sent to those by its inputs."""
        self.collect(number)
        terms = [(self.layout.layers[number].send_back, self.scratch)]
        mix(self.code, terms, self.weights, self.kind, self.inputs[number], add=True)


def _embed(atom: Atom) -> None:
    size = atom.layout.layers[0].inputs.size
    with atom.code.loop(0, size, atom.code.lanes) as place:
        atom.inputs[0][place] = atom.weights.at(atom.kind, size)[place]
    atom.send(0)


def _forward(number: int, atom: Atom) -> None:
    code = atom.code
    layer = atom.layout.layers[number]
    inputs = atom.inputs[number]
    hidden = atom.hidden[number]
    convolve(code, layer, atom.around(number), atom.scratch)
    mix(code, [(layer.receive, atom.scratch), (layer.keep, inputs)], atom.weights, atom.kind, hidden)
    gate_forward(code, layer, inputs, hidden, atom.inputs[number + 1])
    if number + 1 < len(atom.layout.layers):
        atom.send(number + 1)


def _backward(number: int, atom: Atom) -> None:
    code = atom.code
    layer = atom.layout.layers[number]
    hidden = atom.hidden[number]
    d_inputs, d_outputs = atom.inputs[number : number + 2]
    if number + 1 < len(atom.layout.layers):
        atom.send_back(number + 1)
    gate_backward(code, layer, hidden, d_outputs)
    # The first layer's inputs do not depend on the positions.
    if number:
        mix(code, [(layer.keep_back, hidden)], atom.weights, atom.kind, d_inputs)
        carry_backward(code, layer, d_outputs, d_inputs)
    mix(code, [(layer.receive_back, hidden)], atom.weights, atom.kind, atom.scratch)
    d_sent = atom.array(Slot.D_SENT, number) if number else None
    rest = atom.scratch.at(layer.messages.size)
    convolve_backward(
        code, layer, atom.around(number), atom.scratch, rest, atom.array(Slot.GRADIENTS), d_sent
    )
