from dataclasses import replace

import h5py
import msgspec
import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.eos import EquationOfState
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import eval_legendre

from alloys import EMT_NAME, as_frame, corrected, decorated, disguised, disturbed, true_label, with_emt
from libsigio.errors import InputError
from libsigio.labelled import LabelKeys, read_labelled
from sigmelt.potentials.linear.design import SIZES, _harmonics, make_basis
from sigmelt.rhea.correction.calculators import BasePotential
from sigmelt.rhea.lattice.mapping import Rejection
from sigmelt.rhea.lattice.samples import sample_of
from sigmelt.rhea.lattice.volume_scan import NoMinimum, scan_volume
from sigmelt.rhea.surrogate.equations import Equations
from sigmelt.rhea.surrogate.folds import assign_folds
from sigmelt.rhea.surrogate.model import read_fit
from sigmelt.rhea.surrogate.observations import Rows
from sigmelt.rhea.surrogate.regression import Posterior
from sigmelt.rhea.surrogate.use import FittedSurrogate

BASIS = make_basis(np.array([29, 47, 79]), 2.7, SIZES[0])


def errors_meV(labels, frames):
    return 1000 * np.array(
        [a.e_lattice_eV_per_atom - b.info["truth"] for a, b in zip(labels, frames, strict=True)]
    )


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_the_harmonics_obey_the_addition_theorem():
    powers, harmonics = _harmonics(4)
    units = np.random.default_rng(0).normal(size=(2, 3))
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    monomials = [np.ones(2)]
    for lower, axis in powers[1:]:
        monomials.append(monomials[lower] * units[:, axis])
    a, b = np.transpose(monomials) @ harmonics[:, :25]
    sums = [(a * b)[n * n : (n + 1) ** 2].sum() / (2 * n + 1) for n in range(5)]
    np.testing.assert_allclose(sums, eval_legendre(np.arange(5), units[0] @ units[1]), atol=1e-9)


@given(st.integers(0, 10**6))
def test_features_are_invariant_and_extensive_and_their_slopes_match_differences(seed):
    rng = np.random.default_rng(seed)
    atoms = disturbed(decorated(rng, supercell=np.diag(rng.integers(1, 3, 3))), rng, shear=0.03)
    moves_A, strains = rng.normal(size=(2, len(atoms), 3)), rng.normal(size=(2, 3, 3))
    moves_A[0] = strains[0] = 0

    def values(cell, step=0.0):
        shape = np.eye(3) + step * strains[1]
        moved_A = cell.positions @ shape + (step * moves_A[1] if step else 0)
        return BASIS.rows(cell.numbers, cell.cell @ shape, moved_A)[1][:, 0]

    rows = BASIS.rows(atoms.numbers, atoms.cell[:], atoms.positions, moves_A, strains)[1]
    np.testing.assert_allclose(values(disguised(atoms * (2, 1, 1), rng)), 2 * rows[:, 0], atol=1e-8)
    np.testing.assert_allclose((values(atoms, 1e-6) - values(atoms, -1e-6)) / 2e-6, rows[:, 1], 1e-5, 1e-5)


@pytest.mark.parametrize("start_A", [3.3, 3.85, 4.4])
def test_the_scan_finds_the_minimum_of_an_equation_of_state_from_afar(start_A):
    ideal = decorated(np.random.default_rng(0))
    (label,) = corrected([as_frame(with_emt(ideal))], surrogate=EMT_NAME)
    ideal.set_cell(ideal.cell * start_A / 3.85, scale_atoms=True)
    (far,) = corrected([as_frame(with_emt(ideal))], surrogate=EMT_NAME)
    volumes, energies = [], []
    for a_A in label.a_relaxed_A + np.linspace(-0.03, 0.03, 5):
        ideal.set_cell(ideal.cell * (a_A**3 * 3 / ideal.get_volume()) ** (1 / 3), scale_atoms=True)
        volumes.append(a_A**3 / 4), energies.append(EMT().get_potential_energy(ideal) / 12)
    volume_A3, energy_eV, _ = EquationOfState(volumes, energies).fit()
    assert far.e_lattice_eV_per_atom == pytest.approx(energy_eV, abs=1e-5) and far.vertex_interior
    assert far.a_relaxed_A == label.a_relaxed_A == pytest.approx(np.cbrt(4 * volume_A3), abs=5e-4)
    assert far.strain_A == pytest.approx(start_A - far.a_relaxed_A)


def test_hcp_gets_its_best_c_over_a_whatever_the_frames_shape():
    rng = np.random.default_rng(3)
    ideal = decorated(rng, "hcp", np.diag([1, 1, 2]))
    ideal.symbols = ["Cu", "Au", "Au", "Au"]

    def energy_eV(scales):
        atoms = ideal.copy()
        atoms.set_cell(ideal.cell * scales[[0, 0, 1]], scale_atoms=True)
        return EMT().get_potential_energy(atoms) / 4

    best = minimize(energy_eV, [1, 1], method="Nelder-Mead", options={"xatol": 1e-5})
    for _ in range(2):
        (label,) = corrected([as_frame(with_emt(disturbed(ideal, rng, shear=0.04)))], surrogate=EMT_NAME)
        assert label.e_lattice_eV_per_atom == pytest.approx(best.fun, abs=2e-5)
        assert label.c_over_a_relaxed == pytest.approx(np.sqrt(8 / 3) * best.x[1] / best.x[0], abs=2e-3)


def test_a_surrogate_without_a_minimum_or_a_number_is_a_rejection():
    decoration = sample_of(as_frame(with_emt(decorated(np.random.default_rng(0))))).mapped.decoration
    with pytest.raises(NoMinimum):
        scan_volume(decoration, lambda _, cell_A, __: 1 / abs(np.linalg.det(cell_A)), 3.8, None)
    with pytest.raises(Rejection, match="not finite"):
        scan_volume(decoration, lambda *_: np.nan, 3.8, None)


def test_the_harmonic_estimate_agrees_where_it_applies_and_says_where_not():
    rng = np.random.default_rng(0)
    ideal = decorated(rng, elements=("Cu", "Cu"))
    ideal.set_cell(ideal.cell * true_label(ideal)[1], scale_atoms=True)
    frames = [as_frame(with_emt(disturbed(ideal, rng, 0.03, strain))) for strain in (0, 0.08)]
    near, strained, bare = corrected([*frames, replace(frames[0], forces_eV_per_A=None)], surrogate=EMT_NAME)
    assert near.harmonic_comparable and near.harmonic_meV_per_atom == pytest.approx(
        near.correction_meV_per_atom, 0.03
    )
    for label in (strained, bare):
        assert label.status == "ok" and label.harmonic_comparable is False and label.harmonic_note
        assert label.disagree_meV_per_atom is None


def test_the_fit_recovers_the_true_labels_within_its_stated_errors(copper_gold, fitted):
    labels = fitted[1]
    errors = errors_meV(labels, copper_gold)
    assert rms([label.correction_meV_per_atom for label in labels]) > 40 and rms(errors) < 1
    stated = np.array([label.uncertainty_meV_per_atom for label in labels])
    assert np.mean(np.abs(errors) < 2 * stated) >= 0.9 and rms(stated) < 4 * rms(errors)
    # Au11Cu is richer in gold than any frame that its model saw. That error is shared, and cancels.
    assert stated.max() < 10 * rms(errors)


@pytest.mark.parametrize("delta_eV", [0.02, 0.6])
def test_a_changed_energy_moves_its_label_alone_and_not_its_twins(copper_gold, fitted, delta_eV):
    frames, before = [as_frame(atoms) for atoms in copper_gold], fitted[1]
    frames[6] = replace(frames[6], energy_eV=frames[6].energy_eV + delta_eV)
    after = corrected(frames)
    assert [label.index for label in after if label.outlier] == ([6] if delta_eV > 0.1 else [])
    assert after[6].uncertainty_meV_per_atom > 0.95 * 1000 * delta_eV / 12 or not after[6].outlier
    moves_eV = [a.e_lattice_eV_per_atom - b.e_lattice_eV_per_atom for a, b in zip(after, before, strict=True)]
    assert moves_eV[6] == pytest.approx(delta_eV / 12, abs=1e-12) and moves_eV[7] == 0
    # A large error is kept out of the other folds' fits.
    assert 1000 * rms(np.delete(moves_eV, 6)) < rms([label.uncertainty_meV_per_atom for label in before])


def test_no_model_sees_a_frames_neighbours_in_a_trajectory_even_if_shuffled():
    rng = np.random.default_rng(0)
    ideal, moves_A, frames = decorated(rng, supercell=3 * np.eye(3)), rng.normal(0, 0.06, (27, 3)), []
    for _ in range(400):
        moves_A = 0.9 * moves_A + rng.normal(0, 0.06 * np.sqrt(1 - 0.9**2), (27, 3))
        frames.append(replace(as_frame(ideal), positions_A=ideal.positions + moves_A, energy_eV=0.0))
    times, samples = rng.permutation(400), [sample_of(frame) for frame in frames]
    folds, hidden = assign_folds([samples[time] for time in times])
    bits, hidden = np.array([1 << folds.fold_of(sample) for sample in samples]), hidden[np.argsort(times)]
    for lag in (-2, -1, 0, 1, 2):
        assert (np.roll(hidden, lag) & bits)[2:-2].all()
    assert min((hidden >> fold & 1 == 0).mean() for fold in range(5)) > 0.4
    new = sample_of(replace(frames[200], positions_A=frames[200].positions_A + rng.normal(0, 0.003, (27, 3))))
    assert hidden[200] >> folds.fold_of(new) & 1


def test_a_saved_fit_gives_the_same_labels_and_keeps_new_twins_in_their_fold(copper_gold, fitted):
    folder, labels = fitted
    twin = as_frame(with_emt(disguised(copper_gold[4] * (1, 1, 2), np.random.default_rng(0))))
    *again, new = corrected([*map(as_frame, copper_gold), twin], surrogate=str(folder / "fit.h5"))
    assert [without_set(label) for label in again] == [without_set(label) for label in labels]
    assert new.fold == labels[4].fold
    assert new.e_lattice_eV_per_atom == pytest.approx(labels[4].e_lattice_eV_per_atom, abs=1e-7)


def without_set(label):
    return msgspec.structs.replace(label, n_frames=None, set_id="")


def test_what_the_fit_would_extrapolate_to_is_rejected(copper_gold, fitted):
    rng = np.random.default_rng(1)
    squeezed = decorated(rng)
    squeezed.set_cell(squeezed.cell * 0.8, scale_atoms=True)
    frames = [as_frame(with_emt(atoms)) for atoms in (squeezed, decorated(rng, elements=("Cu", "Ag")))]
    far, foreign = corrected(frames, surrogate=str(fitted[0] / "fit.h5"))
    assert (far.status, far.e_lattice_eV_per_atom) == ("rejected", None) and "without Ag" in foreign.reason
    others = [with_emt(disturbed(decorated(rng, elements=("Ag", e)), rng)) for e in ["Au"] * 12 + ["Cu"]]
    labels = corrected(map(as_frame, [*copper_gold[:40], *others]))
    assert "0 training frames hold Cu-Ag" in labels[-1].reason and labels[0].status == "ok"


def test_too_little_data_is_an_error_with_the_remedy(copper_gold):
    for frames in (copper_gold[:12], copper_gold[:1] * 60):
        with pytest.raises(InputError, match=r"(?s)too little data.*--surrogate"):
            corrected(map(as_frame, frames))


@pytest.mark.parametrize("missing", [["stress_eV_per_A3"], ["stress_eV_per_A3", "forces_eV_per_A"]])
def test_frames_without_stress_or_forces_are_corrected_with_honest_errors(copper_gold, missing):
    labels = corrected(
        (replace(as_frame(a), **dict.fromkeys(missing)) for a in copper_gold), max_uncertainty_meV=99
    )
    errors = errors_meV(labels, copper_gold)
    assert np.mean(np.abs(errors) < 2 * np.array([x.uncertainty_meV_per_atom for x in labels])) >= 0.9
    assert rms(errors) < rms([label.correction_meV_per_atom for label in labels]) / (5 if missing[1:] else 20)


@pytest.mark.parametrize("factor", [-1, 160.2])
def test_a_stress_of_the_wrong_sign_or_unit_is_refused(copper_gold, factor):
    frames = [
        replace(frame, stress_eV_per_A3=factor * frame.stress_eV_per_A3)
        for frame in map(as_frame, copper_gold)
    ]
    with pytest.raises(InputError, match="--stress-key none"):
        corrected(frames)


def test_a_base_is_corrected_by_the_fit_and_must_be_named_again(copper_gold, tmp_path):
    frames = [as_frame(atoms) for atoms in copper_gold[:40]]
    # The truth is 1.3 times the base, so the fitted weight must make up the rest.
    scaled = [
        replace(f, **{n: 1.3 * getattr(f, n) for n in ("energy_eV", "forces_eV_per_A", "stress_eV_per_A3")})
        for f in frames
    ]
    labels = corrected(scaled, tmp_path / "fit.h5", base=EMT_NAME)
    found_eV = [label.e_lattice_eV_per_atom / 1.3 for label in labels]
    np.testing.assert_allclose(found_eV, [atoms.info["truth"] for atoms in copper_gold[:40]], atol=1e-4)
    with pytest.raises(InputError, match="--base"):
        corrected(frames, surrogate=str(tmp_path / "fit.h5"))


def test_a_fit_whose_tables_point_outside_is_refused(fitted, tmp_path):
    (tmp_path / "fit.h5").write_bytes((fitted[0] / "fit.h5").read_bytes())
    shape = read_fit(tmp_path / "fit.h5").basis.terms.shape
    with h5py.File(tmp_path / "fit.h5", "r+") as file:
        next(array for array in file["arrays"].values() if array.shape == shape)[0, 1] = 10**7
    with pytest.raises(InputError, match="do not fit"):
        read_fit(tmp_path / "fit.h5")


def test_frames_at_one_lattice_constant_get_no_confident_wrong_label():
    rng, frames = np.random.default_rng(5), []
    for _ in range(50):
        ideal = decorated(rng, supercell=2 * np.eye(3))
        frames.append(with_emt(disturbed(ideal, rng, 0.05, 0), truth=true_label(ideal)[0]))
    labels = corrected(map(as_frame, frames), max_uncertainty_meV=np.inf)
    kept = [(label, atoms) for label, atoms in zip(labels, frames, strict=True) if label.status == "ok"]
    errors, stated = (
        errors_meV(*zip(*kept, strict=True)),
        np.array([x.uncertainty_meV_per_atom for x, _ in kept]),
    )
    assert rms(errors) > 30 and np.mean(np.abs(errors) < 2 * stated) >= 0.9


def equations_of(frames, basis):
    equations = Equations(len(basis.elements), basis.n_features)
    equations.add_products(frames)
    equations.add_edge(frames)
    return equations


def test_the_blocks_are_those_of_the_whole_matrix_also_after_frames_are_taken_away():
    rng = np.random.default_rng(0)
    basis = make_basis(np.array([28, 29, 79]), 2.7, SIZES[-1])
    frames = [
        Rows(own, rng.normal(size=(len(own), 4, basis.n_features)), *rng.uniform(-1, 2, (3, 4)).clip(0))
        for own in map(np.array, ([0], [0, 2], [1, 2], [0, 1, 2], [1], [0, 1], [0, 1, 2]))
    ]
    equations = equations_of(frames, basis)
    equations.add_products(frames[5:], -1)
    equations.add_edge(frames[5:], -1)
    table = np.vstack([equations.dense(rows) for rows in frames[:5]])
    whole = table.T @ table
    np.testing.assert_allclose(np.triu(equations.upper_matrix()), np.triu(whole[:-1, :-1]), atol=1e-12)
    np.testing.assert_allclose(equations.edge[1], whole[-1], atol=1e-12)
    assert equations.n_rows == table.any(1).sum()


def test_elements_that_one_composition_cannot_tell_apart_share_its_energy():
    basis = make_basis(np.array([29, 79]), 2.7, SIZES[-1])
    features = np.zeros((2, 1, basis.n_features))
    features[:, 0, basis.n_pair] = 64
    rows = Rows(np.arange(2), features, np.zeros(1), np.array([-512.0]), np.array([1024.0]))
    equations = equations_of([rows] * 16, basis)
    member, _ = Posterior(equations, basis, 1e-3).member(equations, [], np.ones((2, 2), int))
    np.testing.assert_allclose(member.coefficients[:, basis.n_pair, 0], -4, rtol=1e-3)


def test_dropping_rows_from_a_solution_gives_that_of_the_others():
    rng = np.random.default_rng(0)
    basis = make_basis(np.array([29, 79]), 2.7, SIZES[-1])
    frames = [
        Rows(np.arange(2), rng.normal(size=(2, 9, basis.n_features)), *rng.uniform(1, 2, (3, 9)))
        for _ in range(80)
    ]
    whole, rest = (equations_of(part, basis) for part in (frames, frames[3:]))
    found, right = (
        Posterior(solved, basis, 30).member(rest, dropped, np.ones((2, 2), int))[0].coefficients
        for solved, dropped in ((whole, frames[:3]), (rest, []))
    )
    np.testing.assert_allclose(found[..., 0], right[..., 0], atol=1e-8)
    assert rms(found[..., 1:]) == pytest.approx(rms(right[..., 1:]), rel=0.03)


def test_a_large_sets_few_rows_of_each_frame_give_honest_labels(copper_gold, monkeypatch):
    monkeypatch.setattr("sigmelt.rhea.surrogate.fitting._LARGE_SET", 50)
    labels = corrected(map(as_frame, copper_gold), relax=False, screen=False)
    errors = errors_meV(labels, copper_gold)
    assert rms(errors) < 1.5
    assert np.mean(np.abs(errors) < 2 * np.array([x.uncertainty_meV_per_atom for x in labels])) >= 0.9


def test_a_correction_can_be_relaxed_after_other_frames_were_corrected(copper_gold, fitted):
    surrogate = FittedSurrogate(read_fit(fitted[0] / "fit.h5"), BasePotential(None))
    first, _ = (surrogate.to_lattice(sample_of(as_frame(copper_gold[n]))) for n in (0, 2))
    label = fitted[1][0]
    drop_eV = label.e_dft_eV_per_atom - label.e_relaxed_eV_per_atom
    assert first.to_relaxed().energy_eV == pytest.approx(drop_eV, abs=1e-7)


def test_a_misfit_in_energy_widens_the_error_and_leaves_the_correction(copper_gold, fitted):
    frame = as_frame(copper_gold[6])
    frames = [replace(frame, energy_eV=frame.energy_eV + 12 * shift_eV) for shift_eV in (0, 0.015)]
    right, off = corrected(frames, surrogate=str(fitted[0] / "fit.h5"), screen=False, relax=False)
    assert off.correction_meV_per_atom == right.correction_meV_per_atom and not off.outlier
    assert off.uncertainty_meV_per_atom > 2 * right.uncertainty_meV_per_atom


def test_one_composition_without_stresses_can_be_fitted(shared, monkeypatch):
    # As many as a large set gets.
    monkeypatch.setattr("sigmelt.rhea.surrogate.fitting._MOST_DIRECTIONS", 15)
    frames = read_labelled(shared / "alloys/ni4mo_fcc_strained.extxyz.gz", LabelKeys(stress="none"))
    kept = [label for label in corrected(frames) if label.status == "ok"]
    assert 1000 * np.std([x.e_lattice_eV_per_atom for x in kept]) < rms(
        [x.uncertainty_meV_per_atom for x in kept]
    )


@pytest.mark.parametrize(
    ("tag", "order"),
    [
        ("L12_random_rattle", "ordered"),
        ("ordered_random", "ordered"),
        ("SQS", "random"),
        ("disordered", "random"),
    ],
)
def test_a_tag_is_believed_only_where_it_speaks_of_the_decoration(tag, order):
    frame = replace(as_frame(with_emt(decorated(np.random.default_rng(0)))), info={"config_type": tag})
    assert corrected([frame], surrogate=EMT_NAME)[0].order == order


def test_sets_that_begin_alike_are_told_apart(copper_gold):
    sets = (
        corrected(map(as_frame, [copper_gold[0], other]), surrogate=EMT_NAME) for other in copper_gold[1:3]
    )
    assert len({labels[0].set_id for labels in sets}) == 2
