import re

import ase.io
import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st

from edmft_fixtures import QUARTER_TURN, SCREW_AXES, screw_struct_text, struct_text, symmetric_struct_text
from fake_edmft import BOHR_A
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


def crystal_of(tmp_path, text):
    (tmp_path / "a.struct").write_text(text)
    return read_struct(tmp_path / "a.struct")


@pytest.mark.parametrize(
    ("lattice", "gamma", "centres"),
    [
        ("F", 90, [[0, 1, 1], [1, 0, 1], [1, 1, 0]]),
        ("B", 90, [[1, 1, 1]]),
        ("CXY", 90, [[1, 1, 0]]),
        ("CYZ", 90, [[0, 1, 1]]),
        ("CXZ", 90, [[1, 0, 1]]),
        ("CXZ", 105, [[1, 0, 1]]),
    ],
)
def test_a_centred_lattice_gives_its_primitive_cell(tmp_path, lattice, gamma, centres):
    kinds = [("Fe", [[0.1, 0.2, 0.3]], np.eye(3))]
    structure = crystal_of(
        tmp_path, symmetric_struct_text(lattice, [6, 7, 8, 90, 90, gamma], kinds)
    ).structure
    angle = np.radians(gamma)
    whole_A = BOHR_A * np.array([[6 * np.sin(angle), 6 * np.cos(angle), 0], [0, 7, 0], [0, 0, 8]])
    assert structure.positions[0] == pytest.approx([0.1, 0.2, 0.3] @ whole_A)
    # A cell of this volume that has the edges and the centres as lattice points is a primitive one.
    assert np.linalg.det(structure.cell) == pytest.approx(np.linalg.det(whole_A) / (1 + len(centres)))
    steps = np.vstack([np.eye(3), np.array(centres) / 2]) @ whole_A @ np.linalg.inv(structure.cell)
    assert steps == pytest.approx(steps.round(), abs=1e-8)


@pytest.mark.parametrize(
    ("lattice", "angles", "cell_bohr"),
    [
        ("P", [0, 0, 0], [[6, 0, 0], [0, 6, 0], [0, 0, 15]]),
        ("H", [0, 90, 120], [[27**0.5, -3, 0], [0, 6, 0], [0, 0, 15]]),
        ("H", [90, 90, 90], [[27**0.5, -3, 0], [0, 6, 0], [0, 0, 15]]),
        ("R", [90, 90, 120], [[3**0.5, -3, 5], [3**0.5, 3, 5], [-(12**0.5), 0, 5]]),
    ],
)
def test_the_lattice_type_settles_the_angles(tmp_path, lattice, angles, cell_bohr):
    text = symmetric_struct_text(lattice, [6, 6, 15, *angles], [("Fe", [[0.1, 0.2, 0.3]], np.eye(3))])
    structure = crystal_of(tmp_path, text).structure
    assert structure.cell == pytest.approx(BOHR_A * np.array(cell_bohr))
    assert structure.fractional[0] == pytest.approx([0.1, 0.2, 0.3])


def test_a_screw_axis_turns_each_equivalent_atom_a_quarter_further(tmp_path):
    crystal = crystal_of(tmp_path, screw_struct_text())
    assert (crystal.structure.symbols, crystal.kinds) == (["Fe"] * 4, [0] * 4)
    assert crystal.structure.fractional[1] == pytest.approx([0.7, 0.1, 0.3])
    assert crystal.local_axes[0] == pytest.approx(SCREW_AXES)
    for atom in range(4):
        assert crystal.rotation(atom) == pytest.approx(np.linalg.matrix_power(QUARTER_TURN, atom))


def test_a_rotation_is_cartesian_where_the_operation_acts_on_oblique_fractions(tmp_path):
    third = np.array([[0, -1, 0], [1, -1, 0], [0, 0, 1]])
    operations = [(np.linalg.matrix_power(third, k), np.zeros(3)) for k in range(3)]
    kinds = [("O", [rotation @ [0.1, 0.4, 0] % 1 for rotation, _ in operations], np.eye(3))]
    crystal = crystal_of(tmp_path, symmetric_struct_text("H", [9, 9, 7, 90, 90, 120], kinds, operations))
    sine = 3**0.5 / 2
    assert crystal.rotation(1) == pytest.approx(np.array([[-0.5, -sine, 0], [sine, -0.5, 0], [0, 0, 1]]))


def mirrored_pair(tmp_path, *diagonals):
    """Two atoms on the x axis, which any operation that reverses x exchanges."""
    kinds = [("O", [[0.2, 0, 0], [0.8, 0, 0]], np.eye(3))]
    operations = [(np.diag(diagonal), np.zeros(3)) for diagonal in diagonals]
    return crystal_of(tmp_path, symmetric_struct_text("P", [8, 9, 10, 90, 90, 90], kinds, operations))


def test_the_first_operation_changes_places_with_the_identity_before_the_search(tmp_path):
    crystal = mirrored_pair(tmp_path, [-1, -1, -1], [-1, 1, 1], [1, 1, 1], [1, -1, -1])
    assert crystal.rotation(1) == pytest.approx(np.diag([-1, 1, 1]))


@pytest.mark.parametrize("diagonals", [[], [[1, 1, 1], [1, -1, -1]]], ids=["none", "others"])
def test_equivalent_atoms_that_no_operation_joins_are_refused(tmp_path, diagonals):
    with pytest.raises(InputError, match="no symmetry operation maps atom 1 onto atom 2"):
        mirrored_pair(tmp_path, *diagonals).rotation(1)


SCREW_STEP = """:ITE002:  2. ITERATION
:POS001: ATOM   -1 X,Y,Z = 0.10000 0.30000 0.05000  MULT= 4  ZZ= 26.000  Fe
:ENE  : ********** TOTAL ENERGY IN Ry =         -100.25000000
:FOR001:   1.ATOM          3.742          3.600          0.200          1.000 total forces
:FCA001:   1.ATOM                         1.000          2.000          3.000 total forces
"""


def last_step(tmp_path, text):
    """Read `text` between a whole step with other numbers and one that has only begun."""
    earlier = SCREW_STEP.replace("-100.25", "-99.75").replace("2.000", "7.000")
    (tmp_path / "a.scf").write_text(f"{earlier}{text}:ITE003:  3. ITERATION\n")
    return read_last_step(tmp_path / "a.scf", crystal_of(tmp_path, screw_struct_text()))


def test_the_last_whole_steps_force_turns_with_the_screw_axis(tmp_path):
    step = last_step(tmp_path, SCREW_STEP)
    assert (step.energy_eV, step.forces_note) == (pytest.approx(-100.25 * 13.605693123), None)
    turned = np.array([[1, 2, 3], [-2, 1, 3], [-1, -2, 3], [2, -1, 3]])
    assert step.forces_eV_per_A == pytest.approx(turned * MRY_PER_BOHR, abs=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("total", "partial", "partial forces only"),
        (":FCA001", ":OTHER", "no forces"),
        (":FCA001", ":FCA002", "one total force for each"),
        ("2.000", "*****", "one total force for each"),
        ("0.30000", "0.30100", "other positions"),
    ],
)
def test_a_step_with_unusable_forces_keeps_its_energy(tmp_path, old, new, note):
    step = last_step(tmp_path, SCREW_STEP.replace(old, new))
    assert step.forces_eV_per_A is None and note in step.forces_note
    assert step.energy_eV == pytest.approx(-100.25 * 13.605693123)
