"""The fused NequIP engine: the network in single precision, geometry and sums in double."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import aligned_zeros, in_threads
from sigmelt.numerics.splines import cubic_pieces

from ..engine import Engine
from ..neighbours import CONTACT_A, SkinList, Slab
from .compact.layout import CompactLayout, is_compact
from .compact.passes import compact_bodies, compact_scratch_size
from .convolution import EDGE_SIZE, GRADIENT_SIZE
from .edges import Edges, Screened, add_repulsion, edge_forces, find_edges, repulsion_tables
from .layout import Layout
from .network import Network
from .passes import Slot, compile_passes, pass_bodies, scratch_size, slot_of
from .readout import read_out
from .vectors import MOST_LANES, processor_lanes

SKIN_A = 0.5
_ATOMS_PER_THREAD = 24


@dataclass
class _Workspace:
    """What one slab's thread writes to."""

    edges: Edges
    touched: Ints
    d_sent: list[Floats]
    scratch: Floats = field(init=False)


class FusedCalculator(Engine):
    """An ASE calculator for a NequIP network. `lanes` overrides the processor's SIMD width, in floats."""

    def __init__(self, network: Network, skin_A: float = SKIN_A, lanes: int | None = None) -> None:
        cutoff_A = float(network.cutoffs_A.max())
        super().__init__(network.elements, SkinList(cutoff_A, skin_A, False, _ATOMS_PER_THREAD))
        self.network = network
        lanes = lanes or processor_lanes()
        self._layout: Layout
        if is_compact(network):
            self._layout = CompactLayout(network, lanes)
            bodies = compact_bodies(self._layout)
        else:
            self._layout = Layout(network, lanes)
            bodies = pass_bodies(self._layout)
        self._passes = compile_passes(self._layout, bodies)
        self._intervals = self._layout.intervals
        self._activation = cubic_pieces(network.readout.activation)
        self._zbl = Screened.of(network.repulsion)
        # Only the types in the structure get tables, since a model may know a hundred.
        self._zbl_kinds = np.empty(0, int)
        self._state = aligned_zeros((0, 0))
        self._spaces = list[_Workspace]()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh, because the tables hold the addresses of this one's arrays."""
        return FusedCalculator, (self.network, self.neighbours.skin_A)

    def prepare(self, types: Ints) -> None:
        """Make room for the new list's edges, and give each slab the addresses of its arrays."""
        pairs = self.neighbours
        layout = self._layout
        n_atoms = len(self.neighbours.homes)
        sizes = layout.sent_sizes
        if len(self._state) != n_atoms or len(self._spaces) != len(pairs.slabs):
            self._state = aligned_zeros((n_atoms, layout.state_size))
            self._spaces = []
            self._sent = [aligned_zeros((n_atoms, size)) for size in sizes]
            for slab in pairs.slabs:
                # A slab touches few of these pages, and the others cost nothing.
                d_sent = [aligned_zeros((n_atoms, size)) for size in sizes]
                self._spaces.append(_Workspace(_new_edges(slab), np.empty(n_atoms, np.int32), d_sent))
        self._point_types = types
        self._ranks = point_ranks(pairs)
        self._home_types = types[pairs.homes]
        kinds = np.flatnonzero(np.bincount(self._home_types))
        if self._zbl and not np.array_equal(kinds, self._zbl_kinds):
            self._zbl_tables = repulsion_tables(self._zbl, self.network.cutoffs_A, kinds)
            self._zbl_kinds = kinds
        self._tables = np.zeros((len(pairs.slabs), slot_of(Slot.RADIAL, len(sizes))), np.int64)
        for slab, space, table in zip(pairs.slabs, self._spaces, self._tables, strict=True):
            if len(space.edges.points) <= len(slab.others):
                space.edges = _new_edges(slab)
            # Anew, since the lanes past an atom's last edge read it, and a failed step may have left NaN.
            space.scratch = aligned_zeros((_scratch_size(layout, slab),))
            space.touched[:] = 0
            space.touched[self._ranks[slab.low : slab.high]] = 1
            edges = space.edges
            # In the order of Slot.
            arrays = [self._tables, space.touched, self._home_types, edges.ends, edges.records]
            arrays += [edges.gradients, self._state, layout.weights, space.scratch]
            for of_layer in zip(layout.radial, self._sent, space.d_sent, strict=True):
                arrays += of_layer
            counts = [slab.first, slab.first + len(slab.homes), len(pairs.slabs)]
            table[:] = counts + [array.ctypes.data for array in arrays]

    def evaluate(self) -> tuple[Floats, list[Floats], bool]:
        """Return what `Engine.evaluate` asks, by a forward and a backward pass through the layers."""
        slabs = self.neighbours.slabs
        n_layers = len(self.network.layers)
        energies_eV = np.empty(len(self._state))
        try:
            closest_A = min(in_threads(self._start, slabs))
            for number in range(1, n_layers):
                in_threads(partial(self._run, number), slabs)
            in_threads(partial(self._turn, energies_eV), slabs)
            for number in range(n_layers + 2, 2 * n_layers + 1):
                in_threads(partial(self._run, number), slabs)
            forces = in_threads(partial(self._finish, energies_eV), slabs)
        except BaseException:
            self._spaces = []  # an interrupt leaves derivatives that the next step would add to
            raise
        return energies_eV, forces, closest_A < CONTACT_A

    def _run(self, number: int, slab: Slab) -> None:
        self._passes(self._tables[slab.number], number, number + 1)

    def _start(self, slab: Slab) -> float:
        self._run(0, slab)
        geometry = self.neighbours.points_A, self._point_types, self._ranks, slab, self.network.cutoffs_A
        return find_edges(*geometry, self._intervals, self._spaces[slab.number].edges)

    def _turn(self, energies_eV: Floats, slab: Slab) -> None:
        """Go up the last layer, through the readout, and down that layer again."""
        readout = self.network.readout
        atoms = slice(slab.first, slab.first + len(slab.homes))
        self._run(len(self.network.layers), slab)
        outputs = self._state[atoms, self._layout.inputs_at[-1] :][:, : len(readout.matrices[0])]
        energies_eV[atoms], outputs[:] = read_out(readout, self._activation, outputs, self._home_types[atoms])
        self._run(len(self.network.layers) + 1, slab)

    def _finish(self, energies_eV: Floats, slab: Slab) -> Floats:
        types = self._point_types
        edges = self._spaces[slab.number].edges
        if self._zbl:
            add_repulsion(types, slab, self._intervals, edges, *self._zbl_tables, energies_eV[slab.first :])
        return edge_forces(types, slab, self.network.cutoffs_A, self._intervals, edges)


def point_ranks(pairs: SkinList) -> Ints:
    """Return each point's row among the features, (n_points,): its atom's place among the homes."""
    ranks = np.empty(len(pairs.homes), np.int32)
    ranks[pairs.owners[pairs.homes]] = np.arange(len(ranks))
    return ranks.take(pairs.owners)


def _scratch_size(layout: Layout, slab: Slab) -> int:
    if isinstance(layout, CompactLayout):
        return compact_scratch_size(layout, int(np.diff(slab.offsets).max()))
    return scratch_size(layout)


def _new_edges(slab: Slab) -> Edges:
    room = len(slab.others) * 9 // 8 + 1
    ends = np.zeros(len(slab.homes) + 1, np.int32)
    points = np.empty(room, np.uint32)
    # The kernels read and write whole vectors of edges.
    records = np.zeros((room + MOST_LANES, EDGE_SIZE), np.float32)
    return Edges(ends, points, records, np.zeros((room + MOST_LANES, GRADIENT_SIZE), np.float32))
