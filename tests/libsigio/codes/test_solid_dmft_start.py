"""Writing a start for solid_dmft."""

import configparser
import shutil
import tomllib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solid_dmft_fixtures as fixtures
from libsigio.codes import solid_dmft
from libsigio.codes.solid_dmft.hdf import load
from libsigio.dmft.runs import Start
from libsigio.errors import InputError
from libsigio.formats.sigma import component_count
from libsigio.storage.changes import replace_keeping

DONOR, LAST = "sigmelt_start.h5", "DMFT_results/last_iter"


def initialise(folder, *, seed=0, dc_eV=2.0, mu_eV=1.25, occupancies=None, cold=False):
    """Write a random start, and return it with the notes."""
    target = solid_dmft.read_target(folder)
    shape = component_count(target.setup.blocks), len(target.omega_eV)
    n_diagonal = max(block.components[-1][-1] for block in target.setup.blocks)
    double_counting_eV = np.zeros(shape[0])
    double_counting_eV[:n_diagonal] = dc_eV
    sigma_eV = np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]
    start = Start(sigma_eV, double_counting_eV, mu_eV, occupancies)
    files, notes = target.files(None if cold else start, True)
    replace_keeping(folder, files)
    return start, " ".join(notes)


def member(file, key):
    with h5py.File(file, locking=False) as archive:
        return load(archive[key])


def general(folder):
    if (folder / "dmft_config.toml").exists():
        table = tomllib.loads((folder / "dmft_config.toml").read_text())["general"]
        return {key.lower(): str(value) for key, value in table.items()}
    parser = configparser.ConfigParser()
    parser.read(folder / "dmft_config.ini")
    return dict(parser["general"])


def replace_in_config(folder, old, new):
    (config,) = folder.glob("dmft_config.*")
    config.write_text(config.read_text().replace(old, new))


@given(st.sampled_from([(0,), (0, 0), (0, 1, 0)]), st.sampled_from(["toml", "ini"]), st.integers(0, 99))
def test_a_start_reads_back_as_written(tmp_path_factory, shells, config, seed):
    folder = fixtures.write_prepared(tmp_path_factory.mktemp("run"), shells=shells, config=config, n_iw=4)
    start, _ = initialise(folder, seed=seed)
    sigma, setup = solid_dmft.read_sigma(folder / DONOR), solid_dmft.read_setup(folder)
    assert (sigma.sigma_eV == start.sigma_eV).all() and (sigma.double_counting_eV == 2).all()
    assert [(b.atoms, b.components) for b in sigma.setup.blocks] == [
        (b.atoms, b.components) for b in setup.blocks
    ]


def test_a_target_matches_the_finished_run_of_the_same_input(tmp_path):
    done = solid_dmft.read_sigma(fixtures.write_finished(tmp_path / "done", shells=(0, 1)))
    target = solid_dmft.read_target(fixtures.write_prepared(tmp_path / "new", shells=(0, 1)))
    assert target.setup == done.setup and (target.omega_eV == done.omega_eV).all()


def test_negative_frequencies_hold_the_hermitian_conjugate(tmp_path):
    start, _ = initialise(fixtures.write_prepared(tmp_path))
    data = member(tmp_path / DONOR, f"{LAST}/Sigma_freq_0/up_0/data")
    assert (data[200:, 0, 1] == start.sigma_eV[6]).all()
    assert (data[199::-1, 1, 0] == start.sigma_eV[6].conj()).all()


@pytest.mark.parametrize(
    ("config", "line", "coupled"),
    [
        ("toml", "", [1, 1, 1]),
        ("toml", "enforce_off_diag = false", [1, 0, 1]),
        ("toml", "enforce_off_diag = [false]\nblock_threshold = 0.2", [1, 0, 0]),
        ("ini", "", [1, 0, 1]),
        ("ini", "enforce_off_diag = yes", [1, 1, 1]),
    ],
)
def test_the_blocks_are_those_that_the_job_would_find(tmp_path, config, line, coupled):
    target = solid_dmft.read_target(fixtures.write_prepared(tmp_path, config=config, general=line))
    assert np.sign(target.setup.blocks[0].components[0]).tolist() == coupled


def test_the_blocks_are_found_in_the_shells_local_basis(tmp_path):
    fixtures.write_prepared(tmp_path, general="enforce_off_diag = false")
    # The columns are the local orbitals: the coupled 0 and 2 become 1 and 0, and the lone 1 becomes 2.
    rotation = np.eye(3, dtype=complex)[:, [2, 0, 1]]
    with h5py.File(tmp_path / "model.h5", "a") as archive:
        fixtures.put(archive["dft_input"], {"use_rotations": 1, "rot_mat": [rotation]})
    components = solid_dmft.read_target(tmp_path).setup.blocks[0].components
    assert np.sign(components).tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("SrVO3_hubbardI_old_mesh.h5", "block_threshold = 0.001"),
        ("La2CuO4_hubbardI/lco_wannier.h5", ""),
    ],
)
def test_the_donor_is_laid_out_as_the_real_run_of_the_same_input(shared, tmp_path, name, lines):
    real = shared / "solid_dmft" / name
    shutil.copyfile(real, fixtures.write_prepared(tmp_path, config="ini", general=lines) / "model.h5")
    with h5py.File(tmp_path / "model.h5", "a") as archive:
        del archive["DMFT_input"], archive["DMFT_results"]
    initialise(tmp_path)
    for key in ("solver_to_sumk", "sumk_to_solver", "solver_to_sumk_block", "deg_shells"):
        path = f"DMFT_input/block_structure/{key}"
        assert member(tmp_path / DONOR, path) == member(real, path)
    with h5py.File(tmp_path / DONOR) as ours, h5py.File(real, locking=False) as theirs:
        names = []
        ours.visit(names.append)
        # The other members differ between releases.
        names = [name for name in names if "gf_struct" not in name and "/mesh/" not in name]
        assert {n: ours[n].attrs.get("Format") for n in names} == {
            n: theirs[n].attrs.get("Format") for n in names
        }


def test_a_stored_block_structure_settles_what_cannot_be_worked_out(tmp_path):
    fixtures.write_finished(tmp_path, blocks=((2,), (0,)))
    replace_in_config(tmp_path, "[solver]", "[advanced]\npick_solver_struct = {up_0 = [0, 2]}\n[solver]")
    with h5py.File(tmp_path / "out/model.h5", "a") as archive:
        del archive["DMFT_results"]
    assert solid_dmft.read_target(tmp_path).setup.blocks[0].orbitals == ["0", "2"]
    initialise(tmp_path)
    assert member(tmp_path / DONOR, "DMFT_input/block_structure/sumk_to_solver/0/('up', 1)") == "(None, None)"
    assert (member(tmp_path / DONOR, f"{LAST}/DC_pot/0/up") == 2 * np.eye(3)).all()
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(InputError, match="n_iter_dmft = 0"):
        solid_dmft.read_target(tmp_path)


@pytest.mark.parametrize(
    ("dc_type", "formula"),
    [
        (0, lambda n, own: 4 * (n - 0.5) - 0.6 * (own - 0.5)),
        (1, lambda n, own: (4 + 2 * 2.8 + 2 * 2.2) / 5 * (n - 0.5)),
        (2, lambda n, own: 4 * (n - own / 3) - 0.6 * (own - own / 3)),
        (3, lambda n, own: 3.4 * (n - 0.5) - 1.2 * (own - 0.5)),
    ],
)
def test_the_job_recomputes_the_starts_own_double_counting(tmp_path, dc_type, formula):
    fixtures.write_prepared(tmp_path, general="magnetic = true")
    replace_in_config(tmp_path, "dc_type = 1", f"dc_type = {dc_type}")
    dc_eV = [formula(2.5, 2.0), formula(2.5, 0.5)]
    initialise(tmp_path, dc_eV=np.repeat(dc_eV, 3))
    density = member(tmp_path / DONOR, f"{LAST}/dens_mat_post/0")
    up, down = (np.trace(density[name]) for name in ("up_0", "down_0"))
    assert [formula(up + down, up), formula(up + down, down)] == pytest.approx(dc_eV)
    assert member(tmp_path / DONOR, "DMFT_input/deg_shells") == [[]]


def test_an_unknown_formula_needs_the_donors_occupancy(tmp_path):
    replace_in_config(fixtures.write_prepared(tmp_path), "dc_type = 1", 'dc_type = "cFLL"')
    with pytest.raises(InputError, match="occupanc"):
        initialise(tmp_path)
    initialise(tmp_path, occupancies=[1.2])
    assert np.trace(member(tmp_path / DONOR, f"{LAST}/dens_mat_post/0/up_0")) == pytest.approx(0.6)


def test_no_double_counting_is_a_fixed_zero(tmp_path):
    target = solid_dmft.read_target(fixtures.write_prepared(tmp_path, general="dc = false"))
    assert (target.setup.double_counting, target.double_counting_fixed) == ("none", True)
    assert target.double_counting_eV.tolist() == [0] * 6


@pytest.mark.parametrize("config", ["toml", "ini"])
def test_the_config_is_edited_and_a_cold_start_undoes_it(tmp_path, config):
    before = general(fixtures.write_prepared(tmp_path, config=config))
    replace_in_config(tmp_path, "dc_type = 1", "dc_type = 1\nload_sigma_iter = 5")
    replace_in_config(tmp_path, "\n", "\n  ")
    initialise(tmp_path, mu_eV=9.0)
    _, notes = initialise(tmp_path)
    assert general(tmp_path) == before | {
        "load_sigma": "True",
        "path_to_sigma": DONOR,
        "mu_initial_guess": "1.25",
    }
    assert "# 1/eV" in (tmp_path / f"dmft_config.{config}").read_text() and "one-shot" in notes
    initialise(tmp_path, cold=True)
    assert general(tmp_path) == before | {"load_sigma": "False"} and not (tmp_path / DONOR).exists()


@pytest.mark.parametrize("key", ["fixed_mu_value", "mu_update_freq"])
def test_mu_is_left_out_where_the_job_does_not_keep_correcting_it(tmp_path, key):
    _, notes = initialise(fixtures.write_prepared(tmp_path, general=f"{key} = 3\ncsc = true"))
    assert "mu_initial_guess" not in general(tmp_path) and general(tmp_path)[key] == "3"
    assert key in notes and "cannot relax" in notes


def test_a_job_with_iterations_is_left_alone(tmp_path):
    with pytest.raises(InputError, match="left alone"):
        solid_dmft.read_target(fixtures.write_finished(tmp_path))
    # A new job copies this archive and resumes from it.
    (tmp_path / "out/model.h5").replace(tmp_path / "model.h5")
    with pytest.raises(InputError, match="left alone"):
        solid_dmft.read_target(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("beta = 10.0", "", "real axis"),
        ("beta = 10.0", "beta = -1", "beta"),
        ("n_iw = 200", "n_iw = ", "line 6"),
        ('"model"', '"other"', r"other\.h5 is missing"),
        ("J = 0.6", 'enforce_off_diag = false\nset_rot = "hloc"', "set_rot"),
    ],
)
def test_unusable_configs_are_refused(tmp_path, old, new, message):
    replace_in_config(fixtures.write_prepared(tmp_path), old, new)
    with pytest.raises(InputError, match=message):
        solid_dmft.read_target(tmp_path)


def test_jobs_cannot_be_run(tmp_path):
    with pytest.raises(InputError, match="cannot be run"):
        solid_dmft.open_job(tmp_path)
