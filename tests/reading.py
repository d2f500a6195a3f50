"""What the tests of the readers of frames share."""

import numpy as np
import pytest

from libsigio.labelled import LabelKeys, Labelled, read_labelled


def read(path, text=None, **keys):
    if text is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return list(read_labelled(path, LabelKeys(**{"free": True, **keys})))


def labelled(frames):
    return [frame for frame in frames if isinstance(frame, Labelled) and frame.energy_eV is not None]


def assert_same(frames, images, tolerance=1e-5):
    """The default tolerance is the last digit of an OUTCAR's positions."""
    for frame, atoms in zip(frames, images, strict=True):
        assert frame.symbols == list(atoms.symbols)
        assert frame.energy_eV == pytest.approx(atoms.get_potential_energy(), rel=2e-6, abs=tolerance)
        for ours, theirs in (
            (frame.cell_A, atoms.cell),
            (frame.positions_A, atoms.positions),
            (frame.forces_eV_per_A, atoms.get_forces(apply_constraint=False)),
            (frame.stress_eV_per_A3, atoms.get_stress(voigt=False)),
        ):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
