"""Reading solid_dmft's results."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solid_dmft_fixtures as fixtures
from libsigio.codes import solid_dmft
from libsigio.errors import InputError

TABLE = """\
 it |  mu | G(beta/2) | orbital occs up | impurity occ up | E_tot | E_DFT E_bandcorr E_int_imp E_DC
  0 | 1.0 | -0.1 -0.1 | 0.2 0.2 | 0.4 | -9.0 | -9.0 0.0 0.0 0.1
  1 | 1.0 | -0.1 -0.1 | 0.3 0.2 | 0.5 | -8.0 | -9.0 0.5 0.6 0.1
  2 | 1.5 | -0.1 -0.1 | 0.5 0.25 | 0.75 | -7.5 | -9.0 0.5 1.1 0.1
"""


@pytest.fixture
def run(tmp_path):
    return fixtures.write_finished(tmp_path / "run")


def change(run, members=None, remove=()):
    with h5py.File(run / "out/model.h5", "a") as archive:
        fixtures.put(archive, members or {})
        for key in remove:
            del archive[key]


@pytest.mark.parametrize(
    ("name", "beta", "shape", "first_eV", "mu_eV", "dc_eV", "names"),
    [
        (
            "La2CuO4_hubbardI",
            10,
            (2, 251),
            -1.375922 - 9.219162j,
            12.785339,
            1.799691,
            ("1 Wannier orbital", "FLL"),
        ),
        (
            "SrVO3_hubbardI_old_mesh.h5",
            40,
            (6, 501),
            8.911668 - 0.166352j,
            -0.043499,
            3.348563,
            ("3 Wannier orbitals", "Held"),
        ),
    ],
)
def test_real_archives_of_both_mesh_layouts(shared, name, beta, shape, first_eV, mu_eV, dc_eV, names):
    sigma = solid_dmft.read_sigma(shared / "solid_dmft" / name)
    assert (sigma.sigma_eV.shape, sigma.n_couplings) == (shape, 0)
    assert (sigma.setup.beta_per_eV, sigma.omega_eV[0]) == pytest.approx((beta, np.pi / beta))
    assert (sigma.sigma_eV[0, 0], sigma.mu_eV) == pytest.approx((first_eV, mu_eV), abs=1e-6)
    assert sigma.double_counting_eV == pytest.approx([dc_eV] * shape[0], abs=1e-6)
    assert (sigma.setup.subspace, sigma.setup.double_counting) == names
    assert solid_dmft.read_setup(shared / "solid_dmft" / name) == sigma.setup


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("SrVO3_real_axis.h5", "real axis"),
        ("SrVO3_no_results.h5", "no results"),
        ("PrNiO3_csc", "no results"),
    ],
)
def test_real_files_without_a_matsubara_self_energy_are_refused(shared, name, reason):
    with pytest.raises(InputError, match=reason):
        solid_dmft.read_sigma(shared / "solid_dmft" / name)


def test_exactly_its_own_real_files_are_claimed(shared):
    own = {path for path in (shared / "solid_dmft").rglob("*") if path.suffix != ".md"}
    others = [*(shared / "edmft").rglob("*"), *(shared / "abinit").rglob("*")]
    assert {path for path in [*own, *others] if solid_dmft.claims(path)} == own


def test_the_real_archive_agrees_with_its_table(shared):
    folder = shared / "solid_dmft/La2CuO4_hubbardI"
    history, table = solid_dmft.read_history(folder), solid_dmft.read_history(folder / "conv_imp0.dat")
    assert [s.number for s in history.solves] == [1, 2, 3, 4, 5] and history.ended
    for saved, row in zip(history.solves, table.solves, strict=True):
        assert (saved.mu_eV, *saved.n_imp) == pytest.approx((row.mu_eV, *row.n_imp), abs=1e-5)
        assert (saved.energy_eV, row.energy_eV, row.n_lat) == (None, None, ())
    assert history.solves[-1].n_lat == pytest.approx((0.999996,), abs=1e-6)
    with pytest.raises(InputError, match="calc_energies"):
        solid_dmft.read_labels(folder)


def test_real_tables_of_two_impurities_are_joined(shared):
    folder = shared / "solid_dmft/PrNiO3_csc"
    history = solid_dmft.read_history(folder / "observables_imp1.dat")
    first = history.solves[0]
    assert (first.number, first.n_imp, first.energy_eV, history.n_sites) == (
        1,
        (1.07646, 0.82396),
        -140.88637,
        2,
    )
    assert solid_dmft.read_labels(folder).energy_eV == history.solves[-1].energy_eV


@pytest.mark.parametrize("blocks", [((0, 1, 2),), ((0, 2), (1,)), ((2,), (0,), (1,))])
def test_orbitals_keep_their_labels_however_the_solver_splits_them(tmp_path, blocks):
    sigma = solid_dmft.read_sigma(fixtures.write_finished(tmp_path, shells=(0, 1, 0), blocks=blocks))
    places = [(block.atoms[0], block.spin) for block in sigma.setup.blocks]
    assert places == [(atom, spin) for atom in (0, 2, 1) for spin in ("up", "down")]
    assert len(sigma.sigma_eV) - sigma.n_couplings == 12
    kept = np.array([[any(i in part and j in part for part in blocks) for j in range(3)] for i in range(3)])
    for block in sigma.setup.blocks:
        impurity, numbers = block.atoms[0] % 2, np.array(block.components)
        assert block.orbitals == ["0", "1", "2"] and ((numbers > 0) == kept).all()
        exact_eV = fixtures.sigma_eV(sigma.omega_eV, impurity)
        assert sigma.sigma_eV[numbers[kept] - 1] == pytest.approx(exact_eV[:, kept].T)
        assert (sigma.double_counting_eV[numbers.diagonal() - 1] == 2 + impurity).all()


def test_the_double_counting_follows_the_orbital_and_not_the_solver_index(tmp_path):
    run = fixtures.write_finished(tmp_path, blocks=((2,), (0, 1)))
    change(
        run, {"DMFT_results/last_iter/DC_pot": [{"up": np.diag([1.0, 2, 3]), "down": np.diag([4.0, 5, 6])}]}
    )
    assert solid_dmft.read_sigma(run).double_counting_eV.tolist() == [1, 2, 3, 4, 5, 6]


def test_a_trimmed_archive_says_what_it_does_not_know(run):
    whole = solid_dmft.read_sigma(run)
    last = "DMFT_results/last_iter"
    change(run, remove=["dft_input", "DMFT_input", f"{last}/DC_pot", f"{last}/chemical_potential_post"])
    sigma = solid_dmft.read_sigma(run)
    assert (sigma.sigma_eV == whole.sigma_eV).all()
    setup = sigma.setup
    assert {sigma.mu_eV, sigma.double_counting_eV, setup.interaction, setup.blocks[0].U_eV} == {None}
    assert (whole.setup.blocks[0].U_eV, whole.setup.interaction) == (4, "kanamori")


def test_unknown_orbitals_are_not_guessed(tmp_path):
    run = fixtures.write_finished(tmp_path, blocks=((0, 2), (1,)))
    change(run, remove=["DMFT_input"])
    with pytest.raises(InputError, match="trimmed"):
        solid_dmft.read_sigma(run)


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("chemical_potential_post", np.nan, "not finite"),
        ("Sigma_freq_0/up_0/data", np.zeros((400, 2, 2), complex), "block structure"),
        ("Sigma_freq_0/up_0", 1.0, "damaged"),
    ],
)
def test_bad_archives_are_refused(run, member, value, message):
    change(run, {f"DMFT_results/last_iter/{member}": value})
    with pytest.raises(InputError, match=message):
        solid_dmft.read_sigma(run)


def test_a_cut_off_archive_is_refused_as_such(run):
    file = run / "out/model.h5"
    file.write_bytes(file.read_bytes()[:9000])
    assert solid_dmft.claims(file)
    with pytest.raises(InputError, match="incomplete or damaged"):
        solid_dmft.read_history(run)


def test_a_run_is_found_from_any_of_its_parts(run, tmp_path):
    config = run / "dmft_config.toml"
    (run / "out" / config.name).write_text(config.read_text())
    for path in (run, config, run / "out", run / "out/model.h5"):
        assert solid_dmft.claims(path) and solid_dmft.read_sigma(solid_dmft.run_of(path)).mu_eV == 12.5
    config.unlink()
    assert solid_dmft.read_sigma(run).mu_eV == 12.5
    (run / "out").rename(tmp_path / "a")
    (tmp_path / "a/model.h5").rename(tmp_path / "a.h5")
    (tmp_path / "b.h5").write_bytes((tmp_path / "a.h5").read_bytes())
    with pytest.raises(InputError, match="2 solid_dmft archives"):
        solid_dmft.read_sigma(tmp_path)


def test_other_files_are_not_claimed(tmp_path):
    with h5py.File(tmp_path / "archive.h5", "w") as archive:
        archive.attrs["format"] = "sigma-archive/1"
    (tmp_path / "other.toml").write_text("[general]\nname = 1\n")
    (tmp_path / "noise").write_bytes(np.random.default_rng(1).bytes(9000))
    assert not any(solid_dmft.claims(path) for path in [tmp_path, *tmp_path.iterdir()])


def test_saved_iterations_keep_their_true_numbers(tmp_path):
    history = solid_dmft.read_history(fixtures.write_finished(tmp_path, shells=(0, 1, 0), save_every=3))
    assert ([s.number for s in history.solves], history.n_sites) == ([3, 6, 8], 3)
    solve = history.solves[0]
    assert (*solve.n_lat, *solve.n_imp, solve.energy_eV) == pytest.approx((1.02, 1.02, 1, 1, -38.98))


def test_a_diverged_iteration_is_a_failure(run):
    change(run, {"DMFT_results/observables/mu/4": np.nan})
    history = solid_dmft.read_history(run)
    assert len(history.solves) == 3 and "iteration 4" in history.failure


def test_only_a_whole_energy_is_a_label(run, tmp_path):
    assert solid_dmft.read_labels(run).energy_eV == pytest.approx(-38.999)
    change(run, {"DMFT_results/observables/E_corr_en/8": 0.0})
    assert solid_dmft.read_history(run).solves[-1].energy_eV is None
    with pytest.raises(InputError, match="no DFT energy"):
        solid_dmft.read_labels(fixtures.write_finished(tmp_path / "one_shot", csc=False))


def test_a_prepared_folder_has_no_solves(tmp_path):
    assert solid_dmft.read_history(fixtures.write_prepared(tmp_path)).solves == []


@given(st.integers(TABLE.index("\n"), len(TABLE)))
def test_spin_tables_are_summed_over_the_rows_that_both_have(tmp_path_factory, size):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "observables_imp0_up.dat").write_text(TABLE.replace("\n", "\r\n\r\n"), encoding="utf-8-sig")
    (folder / "observables_imp0_down.dat").write_text(TABLE[:size])
    found = [(s.number, s.n_imp, s.mu_eV, s.energy_eV) for s in solid_dmft.read_history(folder).solves]
    assert found == [(1, (1,), 1, -8), (2, (1.5,), 1.5, -7.5)][: max(TABLE[:size].count("\n") - 2, 0)]


@pytest.mark.parametrize("row", ["  3 | 1.5 | -0.1\n", "  3 | x | 0 | 0 | 1\n", "  3 | nan | 0 | 0 | 1\n"])
def test_a_bad_row_is_named(tmp_path, row):
    (tmp_path / "copy.txt").write_text(TABLE + row)
    with pytest.raises(InputError, match=r"copy\.txt:5"):
        solid_dmft.read_history(tmp_path / "copy.txt")


def test_a_convergence_table_gives_only_the_count(tmp_path):
    file = tmp_path / "conv_imp0.dat"
    file.write_text(" it | δμ | δocc orb | δimp occ\n  1 | 0.0 | 1e-3 | 1e-3\n", encoding="utf-8")
    assert solid_dmft.claims(file) and solid_dmft.run_of(file) is None
    assert [(s.number, s.n_imp, s.n_lat) for s in solid_dmft.read_history(file).solves] == [(1, (), ())]


MESHES = [f"DMFT_results/last_iter/Sigma_freq_0/{name}/mesh" for name in ("up_0", "down_0")]


def test_an_archive_of_an_old_triqs_reads_as_a_new_one(run):
    """It keeps beta in the mesh's domain, and has other names for the type attribute and for lists."""

    def rename(_, node):
        if name := node.attrs.pop("Format", None):
            node.attrs["TRIQS_HDF5_data_scheme"] = np.bytes_(name.replace("List", "PythonListWrap"))

    new = solid_dmft.read_sigma(run)
    for mesh in MESHES:
        change(run, {f"{mesh}/domain": {"beta": 10.0, "statistic": "F"}}, remove=[f"{mesh}/beta"])
    with h5py.File(run / "out/model.h5", "a") as archive:
        archive.visititems(rename)
    old = solid_dmft.read_sigma(run)
    assert old.omega_eV == pytest.approx((2 * np.arange(200) + 1) * np.pi / 10)
    assert old.sigma_eV[0] == pytest.approx(fixtures.sigma_eV(old.omega_eV)[:, 0, 0])
    assert (old.setup, old.double_counting_eV.tolist()) == (new.setup, [2] * 6)


@pytest.mark.parametrize(("dc_type", "name"), [(0, "FLL"), (1, "Held")])
def test_the_setup_of_a_finished_run_is_its_archives_and_not_its_configs(run, dc_type, name):
    change(run, {"DMFT_input/general_params/dc_type": [dc_type], "DMFT_input/general_params/U": [7.0]})
    setup = solid_dmft.read_setup(run)
    assert (setup.double_counting, setup.blocks[0].U_eV, setup.subspace) == (name, 7, "3 Wannier orbitals")
    assert setup == solid_dmft.read_sigma(run).setup


@pytest.mark.parametrize(("kind", "words"), [("MeshReFreq", "the real axis"), ("MeshImTime", "a MeshImTime")])
def test_a_self_energy_on_another_mesh_is_refused(run, kind, words):
    change(run, {mesh: {"Format": kind, "min": -5.0, "max": 5.0, "size": 400} for mesh in MESHES})
    with pytest.raises(InputError, match=f"is on {words}"):
        solid_dmft.read_sigma(run)


def test_the_converters_archive_has_no_self_energy(tmp_path):
    with pytest.raises(InputError, match="no iteration has stored a self-energy"):
        solid_dmft.read_sigma(fixtures.write_prepared(tmp_path) / "model.h5")


def test_the_tables_of_two_impurities_give_solves_and_a_label_but_no_self_energy(tmp_path):
    (tmp_path / "observables_imp0.dat").write_text(TABLE)
    (tmp_path / "observables_imp1.dat").write_text(TABLE.replace("| 0.75 |", "| 1.25 |"))
    history = solid_dmft.read_history(tmp_path / "observables_imp1.dat")
    assert ([s.n_imp for s in history.solves], history.n_sites) == ([(0.5, 0.5), (0.75, 1.25)], 2)
    assert solid_dmft.read_labels(tmp_path).energy_eV == -7.5
    with pytest.raises(InputError, match="only the HDF5 archive"):
        solid_dmft.read_sigma(tmp_path)


def test_a_run_without_energies_has_solves_and_no_label(run, tmp_path):
    table = tmp_path / "observables_imp0.dat"
    table.write_text("".join("|".join(line.split("|")[:5]) + "\n" for line in TABLE.splitlines()))
    # The observables stand for the run, whichever of its tables is named.
    (tmp_path / "conv_imp0.dat").write_text(" it | δμ | δimp occ\n  1 | 0.0 | 1e-3\n", encoding="utf-8")
    solves = solid_dmft.read_history(tmp_path / "conv_imp0.dat").solves
    assert [(s.mu_eV, s.n_imp, s.energy_eV) for s in solves] == [(1, (0.5,), None), (1.5, (0.75,), None)]
    change(run, {"DMFT_results/observables/E_corr_en": [0.0] * 9})
    for path in (table, run):
        with pytest.raises(InputError, match="calc_energies"):
            solid_dmft.read_labels(path)
