"""The fused NequIP engine on an NVIDIA GPU. The neighbour list and the readout stay on the processor."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from libsigio.units import Floats, Ints
from sigmelt.numerics.splines import cubic_pieces

from ...engine import Engine
from ...neighbours import CONTACT_A, SkinList
from ..edges import Screened
from ..fused import SKIN_A, point_ranks
from ..layout import Layout
from ..network import Network, Unsupported
from ..passes import Slot, slot_of
from ..readout import read_out
from .edges import DeviceEdges, on_device
from .warps import ATOMS_PER_BLOCK, LANES, passes_as_ptx, scratch_per_atom

# Given the table, the number of atoms and some passes, start those.
Launcher = Callable[[Tensor, int, range], None]


class GpuCalculator(Engine):
    """An ASE calculator that runs the passes of `FusedCalculator` as CUDA kernels, one warp to an atom."""

    def __init__(self, network: Network, device: torch.device) -> None:
        super().__init__(
            network.elements, SkinList(float(network.cutoffs_A.max()), SKIN_A, False, sys.maxsize)
        )
        self.network = network
        self.device = device
        self._layout = Layout(network, LANES)
        self._activation = cubic_pieces(network.readout.activation)
        self._zbl = on_device(Screened.of(network.repulsion), device)
        self._cutoffs_A = self._sent_over(network.cutoffs_A)
        self._weights = self._sent_over(self._layout.weights)
        self._radial = [self._sent_over(layer.radial) for layer in self._layout.layers]
        self._state = self._zeros(0, 0)
        # Last, because torch gives the driver its context with the first array.
        self._launch = cuda_launcher(self._layout, device)

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuCalculator, (self.network, self.device)

    def _sent_over(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def _zeros(self, n_atoms: int, size: int) -> Tensor:
        return torch.zeros(n_atoms, size, dtype=torch.float32, device=self.device)

    def prepare(self, types: Ints) -> None:
        """Copy a new neighbour list to the GPU, and tell the kernels where it is. types: (n_points,)."""
        pairs = self.neighbours
        layout = self._layout
        n_atoms = len(self.neighbours.homes)
        if len(self._state) != n_atoms:
            self._state = self._zeros(n_atoms, layout.state_size)
            self._scratch = self._zeros(n_atoms, scratch_per_atom(layout))
            self._touched = torch.ones(n_atoms, dtype=torch.int32, device=self.device)
            self._by_layer = [
                array
                for layer, radial in zip(layout.layers, self._radial, strict=True)
                for array in (radial, *(self._zeros(n_atoms, layer.inputs.size) for _ in ("sent", "d_sent")))
            ]
        edges = DeviceEdges(pairs.slabs[0], types, point_ranks(pairs), self._cutoffs_A, len(self._radial[0]))
        self._edges = edges
        self._home_types = types[pairs.homes]
        self._types_there = self._sent_over(self._home_types)
        self._table = torch.empty(
            slot_of(Slot.RADIAL, len(self._radial)), dtype=torch.int64, device=self.device
        )
        arrays = [self._table, self._touched, self._types_there, edges.ends, edges.records, edges.gradients]
        arrays += [self._state, self._weights, self._scratch, *self._by_layer]
        self._table.copy_(torch.tensor([0, n_atoms, 1, *(array.data_ptr() for array in arrays)]))

    def evaluate(self) -> tuple[Floats, list[Floats], bool]:
        """Return the atoms' energies in eV, the forces on the points in eV/Å, and if any atoms touch."""
        readout = self.network.readout
        edges = self._edges
        turn = len(self.network.layers) + 1
        outputs = self._state[:, self._layout.inputs_at[-1] :][:, : len(readout.matrices[0])]
        try:
            edges.find(self.neighbours.points_A)
            self._launch(self._table, len(outputs), range(turn))
            energies_eV, gradient = read_out(
                readout, self._activation, outputs.cpu().numpy(), self._home_types
            )
            outputs.copy_(torch.from_numpy(gradient.astype(np.float32)))
            self._launch(self._table, len(outputs), range(turn, 2 * turn - 1))
        except BaseException:
            self._state = self._zeros(0, 0)  # an interrupt leaves derivatives that the next step would add to
            raise
        forces, repulsion_eV = (array.cpu().numpy() for array in edges.forces(self._zbl))
        (slab,) = self.neighbours.slabs
        touching = bool((edges.lengths_A < CONTACT_A).any())
        return energies_eV + repulsion_eV[slab.homes], [forces[slab.low : slab.high]], touching


def cuda_launcher(layout: Layout, device: torch.device) -> Launcher:
    """Load the kernels into NVIDIA's driver, and return a function that queues them on torch's stream."""
    if device.type != "cuda" or not torch.version.cuda:
        raise Unsupported(f"{device} is not an NVIDIA GPU")
    try:
        # PyPI's CUDA build of torch brings it, but a cluster's own build need not.
        from cuda.bindings import driver
    except ImportError:
        raise Unsupported("the package cuda-bindings is not installed") from None

    def checked(status: Any, result: Any = None) -> Any:
        if status != driver.CUresult.CUDA_SUCCESS:
            raise Unsupported(f"the GPU's driver reports {status.name}")
        return result

    with torch.cuda.device(device):
        module = checked(*driver.cuModuleLoadData(passes_as_ptx(layout) + b"\0"))
        names = (f"pass_{number}".encode() for number in range(2 * len(layout.layers) + 1))
        kernels = [checked(*driver.cuModuleGetFunction(module, name)) for name in names]

    def launch(table: Tensor, n_atoms: int, passes: range) -> None:
        shape = -(-n_atoms // ATOMS_PER_BLOCK), 1, 1, LANES, ATOMS_PER_BLOCK, 1
        arguments = (table.data_ptr(),), (ctypes.c_void_p,)
        with torch.cuda.device(device):
            stream = torch.cuda.current_stream().cuda_stream
            for number in passes:
                checked(*driver.cuLaunchKernel(kernels[number], *shape, 0, stream, arguments, 0))

    return launch
