"""Frames as the graphs that nequip's models take, and their labels as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from nequip.data import AtomicDataDict as Keys
from torch import Tensor

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.units import Ints
from sigmelt.potentials.engine import types_of
from sigmelt.potentials.neighbours import find_pairs


@dataclass(frozen=True)
class Graph:
    """A frame with its full neighbour list."""

    frame: Labelled
    ends: Ints  # (2, n_edges): the centre, in rising order, and its neighbour
    shifts: Ints  # (n_edges, 3), the neighbour's image

    @classmethod
    def of(cls, frame: Labelled, cutoff_A: float) -> Graph:
        """Return the frame with an edge from each end of every pair within the cutoff."""
        centres, others, vectors_A = find_pairs(frame.positions_A, frame.cell_A, cutoff_A)
        shifts_A = vectors_A - frame.positions_A[others] + frame.positions_A[centres]
        shifts = shifts_A @ np.linalg.inv(frame.cell_A)
        return cls(frame, np.array([centres, others], np.int32), shifts.round().astype(np.int32))


def frame_types(frame: Labelled, elements: Sequence[str]) -> Ints:
    """Return each atom's place among `elements`, shape (n_atoms,). Raise InputError for an unknown one."""
    try:
        return types_of(frame.numbers, elements)
    except InputError as error:
        remedy = "Leave out the frames with other elements, or train a new model on them all"
        raise InputError(frame.where, error.cause, remedy) from None


def model_input(graphs: Sequence[Graph], elements: Sequence[str], device: torch.device) -> dict[str, Tensor]:
    """Return the graphs as one batch, in the dictionary of tensors that nequip's models take."""
    frames = [graph.frame for graph in graphs]
    sizes = np.array([len(frame.numbers) for frame in frames])
    firsts = np.cumsum(sizes) - sizes
    arrays = {
        Keys.POSITIONS_KEY: np.concatenate([frame.positions_A for frame in frames]),
        Keys.CELL_KEY: np.array([frame.cell_A for frame in frames]),
        Keys.ATOM_TYPE_KEY: np.concatenate(
            [frame_types(frame, elements) for frame in frames], dtype=np.int64
        ),
        Keys.EDGE_INDEX_KEY: np.hstack([g.ends + first for g, first in zip(graphs, firsts, strict=True)]),
        Keys.EDGE_CELL_SHIFT_KEY: np.concatenate([graph.shifts for graph in graphs], dtype=float),
        Keys.BATCH_KEY: np.repeat(np.arange(len(frames)), sizes),
        Keys.NUM_NODES_KEY: sizes,
    }
    return {key: torch.as_tensor(array, device=device) for key, array in arrays.items()}
