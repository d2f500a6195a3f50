"""What ../edges.py does for one edge at a time, done for all at once on torch's device.

numba's loops cannot run on tensors, so the two are separate. The tests hold both to nequip's own results.
"""

import torch
from torch import Tensor

from libsigio.units import Floats, Ints
from sigmelt.numerics.splines import cubic

from ...neighbours import Slab
from ..convolution import EDGE_SIZE, GRADIENT_SIZE
from ..edges import Screened


class DeviceEdges:
    """The pairs of a list with one slab. `ends`, `records` and `gradients` are as in `Edges`."""

    def __init__(self, slab: Slab, types: Ints, ranks: Ints, cutoffs_A: Tensor, intervals: int) -> None:
        """`types` and `ranks` are by point, and `cutoffs_A` is (n_types, n_types)."""
        device = cutoffs_A.device
        n_pairs = int(slab.offsets[-1])
        self._offsets, homes, self._others, kinds, self._ranks = (
            torch.as_tensor(array, device=device).long()
            for array in (slab.offsets, slab.homes, slab.others[:n_pairs], types, ranks)
        )
        self._centres = homes.repeat_interleave(self._offsets.diff(), output_size=n_pairs)
        self._kinds = kinds[self._centres] * len(cutoffs_A) + kinds[self._others]
        self._cutoffs_A = cutoffs_A.take(self._kinds)
        self._intervals = intervals
        self.ends = torch.empty(len(homes) + 1, dtype=torch.int32, device=device)
        self.records, self.gradients = (
            torch.empty(n_pairs + 1, size, dtype=torch.float32, device=device)
            for size in (EDGE_SIZE, GRADIENT_SIZE)
        )

    def find(self, points_A: Floats) -> None:
        """Keep the pairs within the cutoff, for the kernels and for `forces`."""
        self._points_A = torch.as_tensor(points_A, device=self.ends.device)
        vectors_A = self._points_A[self._others] - self._points_A[self._centres]
        lengths_A = vectors_A.norm(dim=1)
        self._kept = kept = (lengths_A < self._cutoffs_A).nonzero()[:, 0]
        torch.searchsorted(kept, self._offsets, out_int32=True, out=self.ends)
        self.lengths_A = lengths_A[kept]
        self._steps_per_A = self._intervals / self._cutoffs_A[kept]
        self._units = vectors_A[kept] / self.lengths_A[:, None]
        self._near = self._others[kept]
        position = self.lengths_A * self._steps_per_A
        interval = position.int().clamp_(0, self._intervals - 1)
        records = self.records[: len(kept)]
        records[:, :3] = self._units
        records[:, 3] = position - interval
        records.view(torch.int32)[:, 4] = interval
        records.view(torch.int32)[:, 5] = self._ranks[self._near]
        self.gradients.zero_()

    def forces(self, zbl: list[Tensor] | None) -> tuple[Tensor, Tensor]:
        """Return the forces in eV/Å, (n_points, 3), and the ZBL energies in eV, (n_points,).

        The forces include ZBL's. `zbl` holds the arrays of a `Screened`.
        """
        gradients = self.gradients[: len(self._kept)]
        centres = self._centres[self._kept]
        by_length = gradients[:, 3] * self._steps_per_A
        by_unit = gradients[:, :3] / self.lengths_A[:, None]
        energies_eV = self._points_A.new_zeros(len(self._points_A))
        if zbl:
            edge_energies_eV, slopes = self._repulsion(*zbl)
            energies_eV.index_add_(0, centres, edge_energies_eV)
            by_length += slopes
        # Only the part across the edge turns its unit vector.
        pulls = by_unit.addcmul_((by_length - (by_unit * self._units).sum(1))[:, None], self._units)
        forces = torch.zeros_like(self._points_A).index_add_(0, centres, pulls)
        return forces.index_add_(0, self._near, pulls, alpha=-1), energies_eV

    def _repulsion(
        self, strengths: Tensor, inverse_lengths: Tensor, screening: Tensor, envelope: Tensor
    ) -> tuple[Tensor, Tensor]:
        kinds = self._kinds[self._kept]
        lengths_A = self.lengths_A
        screen, screen_slope = _cubics(screening, lengths_A, inverse_lengths.take(kinds))
        fade, fade_slope = _cubics(envelope, lengths_A, self._steps_per_A * (len(envelope) / self._intervals))
        bare = strengths.take(kinds) / lengths_A
        return bare * screen * fade, bare * (fade * (screen_slope - screen / lengths_A) + screen * fade_slope)


def on_device(zbl: Screened | None, device: torch.device) -> list[Tensor] | None:
    """Return the arrays of the ZBL repulsion as tensors, or None if the model has none."""
    return None if zbl is None else [torch.as_tensor(array, device=device) for array in zbl]


def _cubics(pieces: Tensor, lengths_A: Tensor, steps_per_A: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values and the slopes per Å, within the table."""
    position = lengths_A * steps_per_A
    interval = position.long().clamp_(0, len(pieces) - 1)
    c0, c1, c2, c3 = pieces[interval].T
    value, slope = cubic(c0, c1, c2, c3, position - interval)
    return value, slope * steps_per_A
