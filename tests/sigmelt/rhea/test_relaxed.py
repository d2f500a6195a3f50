"""Relaxed energies, and sets that are not rattled crystals: relaxed, ideal, or with defects."""

from dataclasses import replace

import numpy as np
import pytest
import spglib
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.neighborlist import neighbor_list
from ase.optimize import BFGS
from scipy.interpolate import BSpline

from alloys import EMT_NAME, as_frame, corrected, decorated, disguised, disturbed, true_label, with_emt
from libsigio.labelled import read_labelled
from sigmelt.potentials.linear.design import SIZES, make_basis
from sigmelt.potentials.linear.gradient import LinearPotential
from sigmelt.rhea.analysis.collection import decoration_of
from sigmelt.rhea.analysis.references import find_references
from sigmelt.rhea.lattice.mapping import map_to_lattice
from sigmelt.rhea.lattice.relaxation import Relaxed
from sigmelt.rhea.surrogate.model import read_fit, write_fit
from sigmelt.rhea.surrogate.relaxed_errors import allowed_shears, toward_bcc


def relaxed_by_ase(ideal):
    atoms = ideal.copy()
    atoms.calc = EMT()
    BFGS(FrechetCellFilter(atoms), logfile=None).run(0.002)
    return with_emt(atoms)


def scaled(atoms, scale):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell * scale, scale_atoms=True)
    return atoms


@pytest.mark.parametrize("size", [SIZES[0], SIZES[2], SIZES[-1]])
def test_the_reverse_pass_gives_the_slopes_of_the_features(size):
    rng = np.random.default_rng(0)
    basis = make_basis(np.array([13, 28, 29, 47, 79]), 2.7, size)
    atoms = disturbed(decorated(rng), rng, shear=0.03)
    coefficients = rng.normal(size=(5, basis.n_features))
    moves_A = rng.normal(size=(2, len(atoms), 3)) * [[[0]], [[1]]]
    strains = rng.normal(size=(2, 3, 3)) * [[[0]], [[1]]]
    blocks, rows = basis.rows(atoms.numbers, atoms.cell[:], atoms.positions, moves_A, strains)
    potential = LinearPotential(basis, coefficients, atoms.numbers)
    # The neighbours of a cell close by must serve.
    potential(atoms.cell[:] * 1.02, atoms.positions * 1.02)
    energy_eV, forces, virial_eV, _ = potential(atoms.cell[:], atoms.positions)
    slope_eV = np.vdot(virial_eV, strains[1]) - np.vdot(forces, moves_A[1])
    np.testing.assert_allclose([energy_eV, slope_eV], np.einsum("brf,bf->r", rows, coefficients[blocks]))


@pytest.mark.parametrize("size", [SIZES[0], SIZES[2], SIZES[-1]])
def test_the_features_are_those_that_the_format_page_describes(size):
    rng = np.random.default_rng(0)
    basis = make_basis(np.array([13, 28, 29, 47, 79]), 2.7, size)
    atoms = disturbed(decorated(rng, "fcc", np.diag([1, 1, 3])), rng, shear=0.03)
    kinds = np.searchsorted(basis.elements, atoms.numbers)
    centres, others, r_A, vectors_A = neighbor_list("ijdD", atoms, basis.cutoff_A)
    knots_A = (np.arange(len(basis.radial) + 4) - 3) * basis.cutoff_A / (len(basis.radial) - 3)
    coarse, fine = np.hsplit(BSpline(knots_A, basis.radial, 3)(r_A), [basis.n_coarse])
    monomials = [np.ones(len(r_A))]
    for earlier, axis in basis.powers[1:]:
        monomials.append(monomials[earlier] * vectors_A[:, axis] / r_A)
    harmonics = np.transpose(monomials) @ np.hsplit(basis.harmonics, 4)[0]
    own = np.eye(len(atoms))[centres]
    constants = (basis.traits[kinds].mean(0) ** basis.exponents).prod(1)
    parts = (
        np.einsum("pi,pe,pn->eni", own, np.eye(5)[kinds[others]], fine),
        np.outer(constants, np.ones(len(atoms))),
        np.einsum("pi,pc,pn,ph->cnhi", own, basis.channels[kinds[others]], coarse, harmonics),
    )
    filled = np.vstack([part.reshape(-1, len(atoms)) for part in parts])
    registers = np.pad(filled, ((0, basis.terms[:, 0].max() + 1 - len(filled)), (0, 0)))
    for (at, i, j), factor in zip(basis.terms, basis.factors, strict=True):
        registers[at] += factor * registers[i] * registers[j]
    features = np.vstack([registers[: basis.n_pair + 1], registers[basis.n_pair + 1 - basis.n_features :]])
    blocks, rows = basis.rows(atoms.numbers, atoms.cell[:], atoms.positions)
    np.testing.assert_allclose(rows[:, 0], (blocks[:, None] == kinds) @ features.T, atol=1e-9)


@pytest.mark.parametrize(("lattice", "supercell"), [("fcc", (1, 2, 2)), ("hcp", (1, 1, 2))])
def test_the_relaxed_energy_is_that_of_ases_optimiser(lattice, supercell):
    rng = np.random.default_rng(0)
    ideal = decorated(rng, lattice, np.diag(supercell))
    ideal.symbols = ["Cu", "Au", "Au", "Au"]
    (label,) = corrected([as_frame(with_emt(disguised(disturbed(ideal, rng), rng)))], surrogate=EMT_NAME)
    theirs_eV = relaxed_by_ase(ideal).get_potential_energy() / 4
    assert label.e_relaxed_eV_per_atom == pytest.approx(theirs_eV, abs=5e-5)
    assert label.e_relaxed_eV_per_atom < label.e_lattice_eV_per_atom - 5e-4


def test_a_fit_finds_the_relaxed_energy_from_rattled_frames(copper_gold, fitted):
    for label in fitted[1][:2]:
        cell_A, positions_A = decoration_of(label).ideal_A(label.a_relaxed_A)
        ideal = copper_gold[label.index].copy()
        ideal.set_cell(cell_A)
        ideal.positions = positions_A
        error_meV = 1000 * (label.e_relaxed_eV_per_atom - relaxed_by_ase(ideal).get_potential_energy() / 12)
        assert abs(error_meV) < 3 * label.relaxed_uncertainty_meV_per_atom < 10


@pytest.fixture(scope="module")
def unstable(tmp_path_factory):
    """Unsheared frames of bcc Cu-Pt, most of which collapse in EMT, their saved fit, and their labels."""
    rng = np.random.default_rng(3)
    ideals = [decorated(rng, "bcc", [[0, 1, 1], [2, 0, 2], [2, 2, 0]], ("Cu", "Pt")) for _ in range(60)]
    frames = [as_frame(with_emt(disturbed(ideal, rng, strain=0.05))) for ideal in ideals]
    path = tmp_path_factory.mktemp("unstable") / "fit.h5"
    return frames, path, corrected(frames, path, screen=False)


def test_a_fit_gives_no_relaxed_energy_to_crystals_that_collapse(unstable):
    frames, _, labels = unstable
    given = [label for label in labels if label.e_relaxed_eV_per_atom is not None]
    assert given
    for label in given:
        (true,) = corrected([frames[label.index]], surrogate=EMT_NAME)
        assert true.e_relaxed_eV_per_atom == pytest.approx(
            label.e_relaxed_eV_per_atom, abs=3e-3 * label.relaxed_uncertainty_meV_per_atom
        )
    for note in filter(None, (label.relaxed_note for label in labels)):
        assert "leaves" not in note and note.endswith("relax it by DFT")


def test_a_fit_of_an_earlier_release_withholds_what_it_would_understate(unstable, tmp_path):
    frames, path, labels = unstable
    fit = read_fit(path)
    fit.calibration.counts_relaxation = False
    write_fit(tmp_path / "old.h5", fit)
    older = corrected(frames, surrogate=str(tmp_path / "old.h5"), screen=False)
    assert any("fit again" in (label.relaxed_note or "") for label in older)
    for old, new in zip(older, labels, strict=True):
        assert old.e_relaxed_eV_per_atom in (None, new.e_relaxed_eV_per_atom)


def test_only_shears_that_symmetry_allows_are_probed():
    assert not allowed_shears(0.01 * np.eye(3))
    (tetragonal,) = allowed_shears(np.diag([0.01, 0.01, 0.04]))
    np.testing.assert_allclose(tetragonal, np.diag([-0.5, -0.5, 1]))
    (trigonal,) = allowed_shears(np.full((3, 3), 0.001))
    np.testing.assert_allclose(trigonal, (1 - np.eye(3)) / 2)


def test_each_burgers_path_ends_on_bcc():
    # Its planes are as far apart as the (110) planes of bcc.
    c_over_a = 6**0.25
    atoms = bulk("Ti", "hcp", a=2.9, covera=c_over_a) * (2, 1, 1)
    decoration = map_to_lattice(atoms.numbers, atoms.cell[:], atoms.positions, "hcp").decoration
    relaxed = Relaxed(*decoration.ideal_A(2.9, c_over_a), np.zeros((4, 3)), np.diag([1e-3, 0, 0]), 0, True)
    groups = [
        spglib.get_symmetry_dataset((cell_A, positions_A @ np.linalg.inv(cell_A), atoms.numbers), 0.1).number
        for cell_A, positions_A in toward_bcc(decoration, relaxed, 1)
    ]
    assert groups == [229] * 3
    assert not toward_bcc(decoration, replace(relaxed, strain=np.diag([0, 0, 1e-3])), 1)


def test_a_crystal_that_leaves_its_lattice_has_no_relaxed_energy_and_symmetry_holds_a_pure_one():
    layered = bulk("Cu", "bcc", a=3.05, cubic=True) * (1, 1, 2)
    pure = layered.copy()
    layered.symbols[:2] = "Au"
    gone, held = corrected([as_frame(with_emt(atoms)) for atoms in (layered, pure)], surrogate=EMT_NAME)
    assert (gone.status, gone.e_relaxed_eV_per_atom) == ("ok", None) and "leaves bcc" in gone.relaxed_note
    assert held.e_relaxed_eV_per_atom == held.e_lattice_eV_per_atom


def test_relaxed_cells_keep_their_energy_and_get_errors_that_cover_their_lattice_labels(shared):
    labels = corrected(read_labelled(shared.parent / "cases/lattice/cuau-relaxed.extxyz.gz"), screen=False)
    errors_meV = np.array([1000 * (x.e_lattice_eV_per_atom - x.info["truth"]) for x in labels])
    assert np.mean(np.abs(errors_meV) <= 2 * np.array([x.uncertainty_meV_per_atom for x in labels])) > 0.9
    for label in labels:
        assert label.e_relaxed_eV_per_atom == pytest.approx(label.e_dft_eV_per_atom, abs=1e-4)


@pytest.mark.parametrize("missing", [[], ["stress_eV_per_A3"]])
def test_a_volume_scan_needs_no_fit_and_its_own_energy_stays_out_of_its_correction(missing):
    silver = bulk("Ag", "fcc", a=4.05)
    truth_eV, scale = true_label(silver)
    cells = [scaled(silver, scale * stretch) for stretch in np.linspace(0.97, 1.03, 8)]
    cells.append(disturbed(silver * 2, np.random.default_rng(0)))
    frames = [replace(as_frame(with_emt(atoms)), **dict.fromkeys(missing)) for atoms in cells]
    *labels, rattled = corrected(frames, screen=False)
    assert "too few frames" in rattled.reason
    for label in labels:
        assert 1000 * abs(label.e_lattice_eV_per_atom - truth_eV) < 2 * label.uncertainty_meV_per_atom < 5
    frames[2] = replace(frames[2], energy_eV=frames[2].energy_eV + 0.01)
    assert corrected(frames, screen=False)[2].correction_meV_per_atom == labels[2].correction_meV_per_atom


def test_a_lone_ideal_cell_gets_a_label_only_at_its_own_volume():
    frames = []
    for symbol, stretch in (("Ag", 1.001), ("Au", 1.03)):
        crystal = bulk(symbol, "fcc")
        frames.append(as_frame(with_emt(scaled(crystal, true_label(crystal)[1] * stretch))))
    near, far = corrected(frames, screen=False)
    assert near.e_lattice_eV_per_atom == pytest.approx(true_label(bulk("Ag", "fcc"))[0], abs=5e-5)
    assert far.status == "rejected"


def test_ideal_silver_is_measured(shared):
    frames = read_labelled(shared.parent / "cases/lattice/agpd-small-cells.xyz.gz")
    labels = [x for x in corrected(frames, lattice="fcc", relax=False, screen=False) if x.status == "ok"]
    silver = find_references(labels, {})["Ag"]
    # The lowest of the file's own cells of Ag.
    assert silver.kind == "measured" and silver.e_eV_per_atom == pytest.approx(-2.7175, abs=1e-3)


def test_a_fit_that_saw_no_shear_does_not_say_that_crystals_leave_their_lattice(shared):
    frames = list(read_labelled(shared / "alloys/agpd_fcc.xyz.gz"))[:150]
    notes = [label.relaxed_note or "" for label in corrected(frames, screen=False) if label.status == "ok"]
    # Ag-Pd is fcc at every composition.
    assert len(notes) > 50 and not [note for note in notes if "leaves fcc" in note]


def test_frames_with_a_vacancy_teach_the_fit_and_get_no_label():
    rng = np.random.default_rng(0)
    ideals = [decorated(rng, supercell=2 * np.eye(3)) for _ in range(44)]
    cells = [disturbed(scaled(ideal, true_label(ideal)[1]), rng) for ideal in ideals[:4]]
    cells += [disturbed(ideal, rng, strain=0.06)[1:] for ideal in ideals[4:]]
    labels = corrected([as_frame(with_emt(atoms)) for atoms in cells], screen=False, relax=False)
    assert [label.status for label in labels] == ["ok"] * 4 + ["rejected"] * 40
    for label, ideal in zip(labels[:4], ideals, strict=False):
        assert (
            1000 * abs(label.e_lattice_eV_per_atom - true_label(ideal)[0])
            < 3 * label.uncertainty_meV_per_atom
        )
