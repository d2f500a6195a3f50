"""The passes of a compact network, as many as any other's of two layers.

The last layer's messages are found by the atom that sends them. Its tensors then never leave the first
cache, and both layers share each edge's harmonics.
"""

from collections.abc import Callable
from functools import partial

from sigmelt.numerics.jit import whole_vectors

from ..atomwise import gate_backward, gate_forward, mix
from ..layout import Features
from ..passes import Atom, Slot
from ..vectors import CACHE_LINE, MOST_LANES, Memory
from .convolution import Columns, Star, Tensors
from .layout import CompactLayout


def compact_bodies(layout: CompactLayout) -> list[Callable[[Atom], None]]:
    """Return, for each pass in turn, what writes its code for one atom."""
    return [
        lambda atom: None,
        *(partial(body, layout) for body in (_send, _receive, _receive_back, _send_back)),
    ]


def compact_scratch_size(layout: CompactLayout, most_edges: int) -> int:
    """Return how many floats of scratch space an atom with that many edges needs."""
    return 3 * _room(layout) + whole_vectors(most_edges, layout.edge_lanes) * Columns(layout).size


def _room(layout: CompactLayout) -> int:
    return whole_vectors(max(layout.layers[0].messages.size, layout.layers[1].inputs.size), MOST_LANES)


def _opened(layout: CompactLayout, atom: Atom) -> tuple[list[Memory], Memory, Star]:
    """Return three scratch arrays, the first layer's hidden features, and the edges with their harmonics."""
    *scratch, rows = (atom.scratch.at(n, _room(layout)) for n in range(4))
    star = Star(atom, layout, rows)
    hidden = atom.array(Slot.SENT).at(atom.index, layout.sent_sizes[0])
    for line in range(0, layout.sent_sizes[0], CACHE_LINE):
        hidden.at(line).prefetch()
    star.find_harmonics()
    return scratch, hidden, star


def _by_degree(features: Features, memory: Memory, blocks: range | list[int]) -> Tensors:
    return {features.blocks[n].degree: [memory.at(place) for place in features.components(n)] for n in blocks}


def _find_sent(layout: CompactLayout, atom: Atom, hidden: Memory, inputs: Memory, sent: Memory) -> Tensors:
    first, last = layout.layers
    gate_forward(atom.code, first, inputs, hidden, inputs)
    mix(atom.code, [(last.send, inputs)], atom.weights, atom.kind, sent)
    return _by_degree(last.inputs, sent, range(layout.l_max + 1))


def _send(layout: CompactLayout, atom: Atom) -> None:
    first, last = layout.layers
    (scalars, inputs, sent), hidden, star = _opened(layout, atom)
    star.find_weights(0, with_slopes=False)
    scalars.clear(first.messages.size)
    star.add_sums(0, {0: [scalars]})
    mix(atom.code, [(first.receive, scalars)], atom.weights, atom.kind, hidden)
    star.add_sums(0, _by_degree(first.hidden, hidden, layout.tensor_blocks))
    star.send(_find_sent(layout, atom, hidden, inputs, sent))
    mix(atom.code, [(last.keep, inputs)], atom.weights, atom.kind, atom.hidden[-1])


def _receive(layout: CompactLayout, atom: Atom) -> None:
    last = layout.layers[1]
    atom.collect(1)
    mix(atom.code, [(layout.receive, atom.scratch)], atom.weights, atom.kind, atom.hidden[-1], add=True)
    gate_forward(atom.code, last, atom.scratch, atom.hidden[-1], atom.inputs[-1])


def _receive_back(layout: CompactLayout, atom: Atom) -> None:
    last = layout.layers[1]
    gate_backward(atom.code, last, atom.hidden[-1], atom.inputs[-1])
    d_messages = atom.array(Slot.SENT, 1).at(atom.index, layout.sent_sizes[1])
    mix(atom.code, [(layout.receive_back, atom.hidden[-1])], atom.weights, atom.kind, d_messages)


def _send_back(layout: CompactLayout, atom: Atom) -> None:
    first, last = layout.layers
    (d_sent, inputs, sent), hidden, star = _opened(layout, atom)
    star.find_weights(1, with_slopes=True)
    # Finding them again is quicker than fetching them from memory.
    tensors = _find_sent(layout, atom, hidden, inputs, sent)
    d_sent.clear(last.inputs.size)
    star.add_sums(1, _by_degree(last.inputs, d_sent, range(layout.l_max + 1)))
    # From here on, `inputs` and then `hidden` hold derivatives.
    terms = [(last.send_back, d_sent), (last.keep_back, atom.hidden[-1])]
    mix(atom.code, terms, atom.weights, atom.kind, inputs)
    gate_backward(atom.code, first, hidden, inputs)
    d_scalars = d_sent
    mix(atom.code, [(first.receive_back, hidden)], atom.weights, atom.kind, d_scalars)
    star.find_weights(0, with_slopes=True)
    star.differentiate([{0: [d_scalars]} | _by_degree(first.hidden, hidden, layout.tensor_blocks), tensors])
