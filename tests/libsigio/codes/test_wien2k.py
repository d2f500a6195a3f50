import re

import ase.io
import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st

from edmft_fixtures import struct_text
from libsigio.codes.wien2k import read_last_step, read_struct
from libsigio.errors import InputError
from libsigio.structure import frame_axes

MRY_PER_BOHR = 0.0257110
ASE_IS_RIGHT = ["CXY", "CXZnonorth", "Ce-gamma", "CrO2-sp", "H", "Pnonorth", "Porthogl", "Sr2RuO4", "SrVO3"]


def distances(atoms):
    return atoms.get_all_distances(mic=True)


def as_atoms(structure):
    return Atoms(structure.symbols, structure.positions, cell=structure.cell, pbc=True)


@pytest.mark.parametrize("name", ASE_IS_RIGHT)
def test_elements_volume_and_distances_agree_with_ase(shared, name):
    path = shared / f"edmft/wien2k/{name}.struct"
    ours, theirs = as_atoms(read_struct(path).structure), ase.io.read(path, format="struct")
    assert list(ours.symbols) == list(theirs.symbols)
    assert np.linalg.det(ours.cell) == pytest.approx(theirs.get_volume())
    assert distances(ours) == pytest.approx(distances(theirs), abs=1e-5)


def test_rhombohedral_cell_has_a_third_of_the_hexagonal_volume(shared):
    structure = read_struct(shared / "edmft/wien2k/R.struct").structure
    volume_A3 = 6.80869**2 * 3**0.5 / 2 * 66.2765 / 3 * 0.529177211**3
    assert np.linalg.det(structure.cell) == pytest.approx(volume_A3)
    assert structure.positions[1] == pytest.approx([0, 0, 66.2765 / 2 * 0.529177211])


def test_hexagonal_cell_has_b_along_y(shared):
    cell = read_struct(shared / "edmft/wien2k/H.struct").structure.cell
    assert cell[:2] / cell[1, 1] == pytest.approx(np.array([[3**0.5 / 2, -0.5, 0], [0, 1, 0]]))


@given(
    st.lists(st.floats(3, 9), min_size=3, max_size=3), st.lists(st.floats(65, 115), min_size=3, max_size=3)
)
def test_any_cell_comes_back_in_wien2ks_frame(tmp_path_factory, lengths, angles):
    atoms = Atoms("FeO", scaled_positions=[[0, 0, 0], [0.3, 0.4, 0.6]], cell=lengths + angles, pbc=True)
    path = tmp_path_factory.mktemp("cell") / "a.struct"
    path.write_text(struct_text(atoms))
    structure = read_struct(path).structure
    assert as_atoms(structure).cell.cellpar() == pytest.approx(lengths + angles, abs=1e-5)
    assert structure.fractional == pytest.approx(atoms.get_scaled_positions(), abs=1e-7)
    assert frame_axes(structure, "wien2k") == pytest.approx(np.eye(3), abs=1e-9)


def test_operations_are_those_that_edmft_printed(shared):
    folder = shared / "edmft/LaNiO2_500K"
    crystal = read_struct(next(folder.glob("*.struct")))
    printed = re.split("inequivalent.*", next(folder.glob("*.rotlm")).read_text())[1:]
    assert len(printed) == 4
    for atom, text in enumerate(printed):
        assert crystal.rotation(atom).ravel() == pytest.approx(np.array(text.split(), float))


@pytest.mark.parametrize("name", ["CXY", "CXZnonorth", "CrO2-sp", "H", "Porthogl", "R", "Sr2RuO4"])
def test_each_rotation_carries_the_first_atoms_surroundings_along(shared, name):
    crystal = read_struct(shared / f"edmft/wien2k/{name}.struct")
    positions, inverse = crystal.structure.positions, np.linalg.inv(crystal.structure.cell)
    for atom, kind in enumerate(crystal.kinds):
        rotation = crystal.rotation(atom)
        assert rotation @ rotation.T == pytest.approx(np.eye(3), abs=1e-9)
        moved = (positions - positions[crystal.kinds.index(kind)]) @ rotation.T + positions[atom]
        misses = (moved[:, None] - positions) @ inverse
        assert abs(misses - misses.round()).max(axis=2).min(axis=1).max() < 1e-5


def test_equivalent_atoms_without_operations_are_an_error(shared):
    with pytest.raises(InputError, match="no symmetry operation maps atom 3 onto atom 4"):
        read_struct(shared / "edmft/wien2k/SrVO3.struct").rotation(3)


def test_local_axes_turn_wien2ks_local_force_into_its_cartesian_one(shared):
    axes = read_struct(shared / "edmft/wien2k/CrO2-sp.struct").local_axes[1]
    assert np.array([0, 0, -9.116]) @ axes == pytest.approx([6.446, -6.446, 0], abs=1e-3)  # :FOR002, :FCA002


@pytest.fixture
def rutile(shared, tmp_path):
    """Read CrO2's scf file after changing its text."""

    def read(change):
        path = tmp_path / "a.scf"
        path.write_text(change((shared / "edmft/wien2k/CrO2-sp.scf").read_text()))
        crystal = read_struct(shared / "edmft/wien2k/CrO2-sp.struct")
        return read_last_step(path, crystal)

    return read


def test_partial_forces_are_withheld(rutile):
    step = rutile(lambda text: text)
    assert step.energy_eV == pytest.approx(-4799.72819387 * 13.605693123, abs=1e-5)
    assert step.forces_eV_per_A is None
    assert "partial" in step.forces_note


def test_total_forces_reach_equivalent_atoms_by_symmetry(rutile):
    forces = rutile(lambda text: text.replace("partial", "total")).forces_eV_per_A
    # Every oxygen is pushed along the direction in which its free parameter u moves it.
    signs = [[0, 0, 0], [0, 0, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0], [1, 1, 0]]
    assert forces == pytest.approx(np.array(signs) * 6.446 * MRY_PER_BOHR, abs=1e-6)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda text: text[: text.rindex(":FCA002")], "one total force for each"),
        (lambda text: text[: text.rindex(":FOR001")], "no forces"),
        (lambda text: text.replace("-6.446 ", "****** "), "one total force for each"),
        (lambda text: text.replace("0.20000 0.80000", "0.20100 0.79900"), "other positions"),
    ],
)
def test_incomplete_or_stale_forces_are_withheld(rutile, change, note):
    step = rutile(lambda text: change(text.replace("partial", "total")))
    assert step.forces_eV_per_A is None
    assert note in step.forces_note


def test_a_struct_file_cut_anywhere_in_its_atoms_is_refused(tmp_path):
    text, path = struct_text(Atoms("FeO", [[0, 0, 0], [2, 0, 0]], cell=[4, 4, 4])), tmp_path / "a.struct"
    for end in range(0, text.rindex("LOCAL ROT"), 7):
        path.write_text(text[:end])
        with pytest.raises(InputError):
            read_struct(path)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("P   L", "Q   L", 2), (" 90.000000 90.000000", "170.000000 20.000000", 4), ("Z: 26.0", "Z: 26.5", 7)],
)
def test_a_bad_line_is_named(tmp_path, old, new, line):
    path = tmp_path / "a.struct"
    path.write_text(
        struct_text(Atoms("Fe", cell=[3, 3, 3])).replace(old, new).replace(" 90.0000", " 20.0000")
    )
    with pytest.raises(InputError, match=f"a.struct:{line}: expected"):
        read_struct(path)
