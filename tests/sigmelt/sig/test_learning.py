import dataclasses

import numpy as np
import pytest
from ase.neighborlist import neighbor_list
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import toy
from crystals import BCC, rattled, rattled_fe, rattled_feo
from libsigio.errors import InputError
from libsigio.formats.sigma import coefficient_fields, coefficients_eV, full_matrix_components
from libsigio.legendre import basis, matsubara_eV, reconstruct
from libsigio.structure import Structure
from sigmelt.numerics.ridge import Rows, fit_ridge
from sigmelt.sig.audit import audit
from sigmelt.sig.learn import training
from sigmelt.sig.learn.causal import causal_layer
from sigmelt.sig.learn.descriptors import recursion
from sigmelt.sig.learn.descriptors.features import describe
from sigmelt.sig.learn.folds import similar_groups
from sigmelt.sig.learn.model import read_model, write_model
from sigmelt.sig.learn.prediction import Predictor
from sigmelt.sig.learn.training import Settings, train
from sigmelt.sig.options import Network
from sigmelt.sig.scoring import compare

NO_SIGMA = dict.fromkeys(["sigma_inf_eV", "legendre_eV", "couplings", "double_counting_eV"])


def predict(model, structure, **options):
    return next(Predictor(model, **options)([toy.frame(structure)]))


def errors(model, truths):
    return audit([predict(model, truth.structure) for truth in truths], truths)


def share_of_baseline(found, name="band_error"):
    return found.predicted[name]["median"] / found.baseline[name]["median"]


@pytest.fixture(scope="module")
def iron():
    """Twelve labels, each diagonal in its own frame and orientation."""
    frames = ["wien2k", "cartesian"] * 6
    return [toy.record(toy.disguised(rattled_fe(k), k), k, frames[k], diagonal=True) for k in range(12)]


@pytest.fixture(scope="module")
def ridge(iron):
    return train(iron)


@pytest.fixture(scope="module")
def network(iron, tmp_path_factory):
    """Noise gives the network something to follow, so that its part of a prediction is not small."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("model") / "model"
    noisy = [
        replace(
            r,
            mu_eV=r.mu_eV + random.normal(),
            **coefficient_fields(coefficients_eV(r) + random.normal(0, 0.2, (20, 25)), 20),
        )
        for r in iron
    ]
    write_model(path, train(noisy, Settings(network=Network.always, epochs=2)))
    return read_model(path)


def test_couplings_are_learned_from_diagonal_labels(ridge):
    truth = toy.record(rattled_fe(100))
    found, exact = toy.matrices_eV(predict(ridge, truth.structure, like=truth)), toy.matrices_eV(truth)
    off = ~np.eye(5, dtype=bool)
    assert np.linalg.norm((found - exact)[:, off]) < 0.05 * np.linalg.norm(exact[:, off])


@pytest.mark.parametrize("kind", ["ridge", "network"])
@settings(max_examples=5)
@given(seed=st.integers(100, 999))
def test_a_turned_reordered_and_doubled_cell_gets_the_same_answer(ridge, network, kind, seed):
    model, structure = {"ridge": ridge, "network": network}[kind], rattled_fe(seed)
    plain, other = predict(model, structure), predict(model, toy.disguised(structure, seed))
    # Scoring turns one onto the other with the harmonics that are checked against scipy.
    assert compare(other, plain).start_eV < 1e-6 and compare(plain, other).start_eV < 1e-6
    mirrored = Structure.of(structure.symbols, -structure.cell, -structure.positions)
    doubled = predict(model, toy.structure_of(toy.atoms_of(structure) * (1, 2, 1)), orbital_frame="cartesian")
    for one in (structure, mirrored):
        expected_eV = toy.matrices_eV(predict(model, one, orbital_frame="cartesian"))
        np.testing.assert_allclose(toy.matrices_eV(doubled), np.tile(expected_eV, (2, 1, 1, 1)), atol=1e-6)
    for one in (other, doubled):
        assert (one.mu_eV, one.coverage) == pytest.approx((plain.mu_eV, plain.coverage), abs=1e-5)


def test_the_network_has_a_say_in_the_couplings(network):
    without = dataclasses.replace(network, fitted=dataclasses.replace(network.fitted, correction=None))
    gap_eV = np.subtract(*(toy.matrices_eV(predict(model, rattled_fe(100))) for model in (network, without)))
    assert abs(gap_eV[:, 0, 1]).max() > 1e-4


@given(st.integers(0, 999), st.sampled_from([12, 23, 84, 200]), st.sampled_from([1, 3]))
def test_the_guard_makes_any_series_causal_at_every_frequency(seed, n_legendre, size):
    random = np.random.default_rng(seed)
    series = (
        random.normal(size=(3, n_legendre, size, size))
        * random.uniform(0.5, 1) ** np.c_[:n_legendre][:, None]
    )
    n = np.unique(np.append(np.arange(1500), np.geomspace(1, 1e9, 1500)).astype(int))
    guarded = causal_layer(n_legendre)(series + series.mT)
    values = np.einsum("nl,slab->snab", basis(n, n_legendre)[:, 1:].imag, guarded, optimize=True)
    assert np.linalg.eigvalsh(values).max() < 0


def test_the_green_function_of_a_dimer_has_the_canonical_bonding_levels():
    """Each orbital about the bond pairs with its twin, and the one along it also with both s orbitals."""
    dimer = Structure.of(["Fe"] * 2, 20 * np.eye(3), [[0, 0, 0], [0, 0, 2.2]])
    found = recursion.green_matrices(dimer, np.arange(2), np.arange(2), 2, 2.0).reshape(2, 2, 2, 3, 5, 5)
    hoppings = np.array([-1, 4, -6, 4, -1]) / 6 * (2 ** (1 / 6) / 1.1) ** np.array([2, 4])[:, None, None]
    energies = recursion._ENERGIES[:, None]
    exact = energies / (energies**2 - hoppings**2)
    # The even and the odd combinations of the two atoms are two-level problems.
    z = recursion._ENERGIES
    x = 2 ** (1 / 6) / 1.1
    exact[1, :, 2] = sum(0.5 / (z + s * x**4 - x**6 / (z - 4.4 + s * 1.4 * x**2)) for s in (1, -1))
    np.testing.assert_allclose(found[:, 0] + 1j * found[:, 1], [exact[..., None] * np.eye(5)] * 2, atol=1e-7)


def test_the_recursion_agrees_with_inverting_the_clusters_hamiltonian(monkeypatch):
    monkeypatch.setattr(recursion, "_LEVELS", 30)
    structure = rattled_fe(0)
    centres, vectors = neighbor_list("iD", toy.atoms_of(structure), 2.6 * 2)
    points = np.vstack([np.zeros(3), vectors[centres == 1] / 2])
    lengths = cdist(points, points) + 9 * np.eye(len(points))
    weights = recursion._switch(np.linalg.norm(points, axis=1), 2.1, 2.6)
    hoppings = (
        -(2 ** (1 / 3)) / lengths**2 * recursion._switch(lengths, 1.2, 1.6) * np.outer(weights, weights)
    )
    exact = [np.linalg.inv(z * np.eye(len(points)) - hoppings)[0, 0] for z in recursion._ENERGIES]
    found = recursion.green_matrices(structure, np.array([1]), np.arange(4), 0, 2.0)[0, :, 0]
    np.testing.assert_allclose(found[:3] + 1j * found[6:9], exact, atol=1e-8)


def test_the_guard_leaves_a_causal_series_alone():
    truth = toy.record(rattled_feo(0))
    series = coefficients_eV(truth)[np.array(truth.blocks[0].components) - 1, 1:].T[None]
    np.testing.assert_array_equal(causal_layer(24)(series), series)


@given(st.integers(0, 999), st.floats(3, 3000), st.floats(0, 1.5))
def test_predictions_are_causal_however_strange_the_cell(ridge, seed, volume_A3, shift_A):
    try:
        found = predict(ridge, rattled(seed, ["Fe"] * 2, np.eye(3), BCC, (1, 2), volume_A3, shift_A))
    except InputError as error:
        assert "apart" in error.cause
        return
    values_eV = reconstruct(found, matsubara_eV(toy.BETA, 3000))[np.array(found.blocks[0].components) - 1]
    assert np.linalg.eigvalsh(values_eV.imag.T).max() < 0 <= found.coverage


@pytest.mark.parametrize("momentum", [0, 1, 3])
def test_other_shells_and_elements(momentum):
    def record(seed):
        symbols = ["O", "Ni"] if seed % 2 else ["Fe", "O"]
        return toy.record(rattled(seed, symbols, np.eye(3), BCC, (12, 15)), seed, momentum=momentum)

    model = train(map(record, range(16)))
    assert share_of_baseline(errors(model, list(map(record, range(100, 106))))) < 0.2
    with pytest.raises(InputError, match="knows Fe-O, Ni-O, not Fe"):
        predict(model, rattled_fe(0))


def test_part_of_a_shell_turns_with_its_site():
    def t2g(structure):
        whole, rows = toy.record(structure), [0, 1, 3]
        block, (numbers,) = whole.blocks[0], full_matrix_components([3])
        table = np.zeros((9, 25))
        table[np.array(numbers) - 1] = coefficients_eV(whole)[
            np.array(block.components)[np.ix_(rows, rows)] - 1
        ]
        part = replace(
            block, orbitals=["xy", "yz", "xz"], components=numbers, harmonics=np.eye(5)[rows].tolist()
        )
        return replace(whole, blocks=[part], double_counting_eV=[25.0] * 3, **coefficient_fields(table, 3))

    model, truth = train(t2g(rattled_feo(seed)) for seed in range(12)), t2g(rattled_feo(100))
    turned = predict(model, toy.disguised(truth.structure, 1))
    assert compare(turned, truth).band_error < 0.003
    assert compare(turned, predict(model, truth.structure)).start_eV < 1e-5


def test_partial_records_train_and_a_partial_model_gives_no_start(iron):
    dynamic = [replace(r, sigma_inf_eV=None, double_counting_eV=None, mu_eV=None) for r in iron[1:]]
    mu_only = [toy.record(rattled_fe(k, 25 + k), k, beta_per_eV=None, **NO_SIGMA) for k in range(12)]
    found = errors(train([iron[0], *dynamic, *mu_only]), [toy.record(rattled_fe(k)) for k in range(100, 105)])
    assert share_of_baseline(found) < 0.1 and share_of_baseline(found, "mu_error_eV") < 0.1
    partial = predict(train(dynamic), rattled_fe(100))
    assert partial.legendre_eV and not partial.complete and "no static part" in partial.missing_reason
    assert predict(train(mu_only), rattled_fe(0, 30.5)).mu_eV == pytest.approx(
        70 * 7.625 ** (-2 / 3), abs=0.02
    )


@pytest.mark.parametrize("change", [{"beta_per_eV": 5.8}, {"U_eV": 6.0}, {"code": "abinit"}])
def test_states_are_not_pooled_and_another_is_refused(iron, ridge, change):
    other = toy.record(rattled_fe(50), **change)
    with pytest.raises(InputError, match="several states"):
        train([*iron, other])
    with pytest.raises(InputError, match="differs"):
        Predictor(ridge, other)
    chosen = train([*iron, other], Settings(like=iron[0]))
    assert predict(chosen, other.structure) == predict(ridge, other.structure)


def test_starts_and_unconverged_runs_do_not_train(iron, ridge):
    junk = [predict(ridge, rattled_fe(50)), toy.record(rattled_fe(51), converged=False, mu_eV=99.0)]
    assert predict(train([*iron, *junk]), rattled_fe(51)) == predict(ridge, rattled_fe(51))
    with pytest.raises(InputError, match="fewer than 4 distinct"):
        train([toy.record(toy.disguised(rattled_fe(0), k)) for k in range(6)])


def test_coverage_falls_and_uncertainty_rises_away_from_the_labels(ridge):
    inside, outside, far = (predict(ridge, rattled_fe(100, volume_A3)) for volume_A3 in (29, 36, 60))
    assert 1 >= inside.coverage > 0.8 > 0.5 > outside.coverage > far.coverage
    assert inside.uncertainty.band_eV < outside.uncertainty.band_eV < far.uncertainty.band_eV


def test_the_uncertainty_of_mu_is_its_noise():
    random = np.random.default_rng(0)
    records = [toy.record(rattled_feo(k), k, **NO_SIGMA) for k in range(150)]
    model = train(replace(record, mu_eV=record.mu_eV + random.normal(0, 0.1)) for record in records)
    # The 68% point of 150 draws scatters by 8%.
    bounds_eV = [predict(model, rattled_feo(k)).uncertainty.mu_eV for k in range(200, 220)]
    assert np.median(bounds_eV) == pytest.approx(0.1, rel=0.25)


def test_near_copies_stay_in_one_group():
    random, originals = np.random.default_rng(0), [rattled_fe(k) for k in range(10)]
    copies = [
        Structure.of(s.symbols, s.cell, s.positions + random.normal(0, 0.005, (4, 3))) for s in originals * 3
    ]
    cells = [describe(structure, ["Fe"], {"Fe": 2}, "copy") for structure in copies]
    groups = similar_groups(cells, 1, random).reshape(3, 10)
    assert (groups == groups[0]).all() and len(set(groups[0])) >= 5


def test_the_ridge_finds_the_useful_group_and_the_noise_despite_outliers():
    random = np.random.default_rng(0)
    design, weights = random.normal(size=(200, 40)), np.append([1, -2, 0.5], np.zeros(37))
    targets = design @ weights + random.normal(0, 0.1, 200)
    groups = np.repeat([0, 1], [3, 37])
    assert fit_ridge([Rows(design, targets[:, None], 200)], groups).noise == pytest.approx(0.01, rel=0.3)
    targets[:10] += 20
    found = fit_ridge([Rows(design, targets[:, None], 200)], groups, robust=True)
    np.testing.assert_allclose(found.weights[:, 0], weights, atol=0.04)


def test_the_network_is_kept_only_where_it_helps_and_is_reproducible(iron, monkeypatch):
    monkeypatch.setattr(training, "NETWORK_FROM", 10)
    assert train(iron, Settings(epochs=2)).fitted.correction is None
    first, second = (train(iron, Settings(network=Network.always, epochs=1, seed=3)) for _ in range(2))
    assert predict(first, rattled_fe(100)) == predict(second, rattled_fe(100))


def nio(seed, **fields):
    return toy.record(rattled(seed, ["Ni", "O"], np.eye(3), BCC, (17, 19)), seed, momentum=0, **fields)


def test_a_material_gets_only_the_quantities_that_it_had_labels_for():
    records = [toy.record(rattled_feo(k), momentum=0) for k in range(5)] + [
        nio(k, mu_eV=None) for k in range(5)
    ]
    model = train(records + [toy.record(rattled_fe(k), momentum=0, **NO_SIGMA) for k in range(5)])
    oxide, metal = predict(model, nio(9).structure), predict(model, rattled_fe(9))
    assert oxide.complete and oxide.mu_eV is None and "no μ" in oxide.missing_reason
    assert metal.mu_eV and metal.legendre_eV is None


@pytest.mark.parametrize("seed", range(2))
def test_the_network_loses_no_label_of_an_element_that_it_did_not_see(seed, monkeypatch):
    records = [nio(0), *(toy.record(rattled_feo(k), momentum=0) for k in range(7))]
    monkeypatch.setattr(training, "folds_of", lambda *_: (seed + np.arange(8)) % 5)
    model = train(records, Settings(network=Network.always, epochs=1))
    assert model.fitted.correction and compare(predict(model, nio(0).structure), nio(0)).band_error < 0.01


def test_records_with_mu_alone_change_neither_coverage_nor_the_validation_of_sigma(iron, ridge):
    model = train(iron + [toy.record(rattled_fe(k, 20 + 2 * k), k, **NO_SIGMA) for k in range(30)])
    with_them, without = (predict(one, rattled_fe(100, 40)) for one in (model, ridge))
    assert with_them.coverage == pytest.approx(without.coverage)
    assert with_them.uncertainty.band_eV == pytest.approx(without.uncertainty.band_eV)


def test_a_trajectory_is_held_out_in_stretches():
    random, start = np.random.default_rng(0), rattled_fe(0)
    shifts = lfilter([1], [1, -0.9], random.normal(0, 0.03, (60, 4, 3)), axis=0)
    frames = [Structure.of(start.symbols, start.cell, start.positions + shift) for shift in shifts]
    groups = similar_groups([describe(frame, ["Fe"], {"Fe": 2}, "frame") for frame in frames], 1, random)
    assert np.count_nonzero(np.diff(groups)) < 1.5 * len(set(groups))
