import ase.io
import numpy as np
import pytest

from alloys import as_frame, corrected, decorated, disguised, disturbed, true_label, with_emt


@pytest.fixture(scope="session")
def copper_gold():
    """Forty decorations, each as two unlike frames that carry the true label."""
    rng, frames = np.random.default_rng(0), []
    for pair in range(40):
        ideal = decorated(rng)
        truth_eV, scale = true_label(ideal)
        ideal.set_cell(ideal.cell * scale, scale_atoms=True)
        for atoms in (disturbed(ideal, rng), disguised(disturbed(ideal, rng, shear=0.01), rng)):
            frames.append(with_emt(atoms, pair=pair, truth=truth_eV))
    return frames


@pytest.fixture(scope="session")
def fitted(copper_gold, tmp_path_factory):
    """A folder with the frames and their saved fit, and the labels."""
    folder = tmp_path_factory.mktemp("fitted")
    ase.io.write(folder / "frames.extxyz", copper_gold)
    return folder, corrected(map(as_frame, copper_gold), folder / "fit.h5")
