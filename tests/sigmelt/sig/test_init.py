import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import fake_edmft
import solid_dmft_fixtures
import toy
from commands import EXAMPLE, records_of, shell
from crystals import rattled_fe, rattled_feo
from edmft_fixtures import NOMINAL_EV, write_run
from libsigio.codes import solid_dmft
from sigmelt.sig.transfer.starts import make_causal

EDMFT_ORDER = [2, 4, 3, 1, 0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@given(st.integers(0, 999), st.booleans())
def test_any_start_is_made_causal_and_a_causal_one_is_untouched(seed, diagonal):
    blocks = toy.record(rattled_feo(0), diagonal=diagonal).blocks
    sigma_eV = make_causal(np.random.default_rng(seed).normal(size=(25, 6, 2)) @ [1, 1j], blocks)
    matrices = np.vstack([np.zeros(6), sigma_eV])[np.array(blocks[0].components)].transpose(2, 0, 1)
    assert np.linalg.eigvalsh((matrices - matrices.conj().mT) / 2j).max() < 1e-12
    np.testing.assert_allclose(make_causal(sigma_eV, blocks), sigma_eV, atol=1e-12)


@pytest.fixture
def prepared(tmp_path):
    """An eDMFT folder, and a record of the same crystal described otherwise, with another double counting."""
    structure = rattled_fe(0)
    write_run(tmp_path / "toy", finished=False, structure=toy.atoms_of(structure), beta=toy.BETA)
    record = toy.record(toy.disguised(structure, 0), double_counting_eV=[NOMINAL_EV + 1] * 20)
    toy.save(tmp_path / "start.jsonl", [record])
    return tmp_path, record


def test_an_edmft_start_has_the_runs_sites_axes_columns_and_double_counting(prepared):
    folder, record = prepared
    cold = (folder / "toy/sig.inp").read_bytes()
    assert shell("sig-init start.jsonl --into '{id}'", folder).stdout == "toy\n"
    _, sigma_eV, counted_eV = fake_edmft.read_sig_inp(folder / "toy/sig.inp")
    exact_eV = toy.matrices_eV(toy.record(rattled_fe(0), frame="wien2k"), 110)[:, EDMFT_ORDER, EDMFT_ORDER]
    np.testing.assert_allclose(sigma_eV, exact_eV.reshape(20, -1) - 1, atol=1e-4)
    assert counted_eV == pytest.approx([NOMINAL_EV] * 20)
    assert float((folder / "toy/EF.dat").read_text()) == pytest.approx(record.mu_eV)
    assert "GoodGuess = True" in (folder / "toy/params.dat").read_text()
    assert (folder / "toy/.sigmelt/replaced/1/sig.inp").read_bytes() == cold


def test_mu_can_come_from_elsewhere(prepared):
    folder, record = prepared
    toy.save(folder / "mu.jsonl", [replace(record, mu_eV=17.5)])
    shell("sig-init start.jsonl --into toy --mu-from mu.jsonl", folder)
    assert float((folder / "toy/EF.dat").read_text()) == 17.5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"structure": rattled_fe(1)}, "another structure"),
        ({"beta_per_eV": 5.8}, "temperature differs"),
        ({"sigma_inf_eV": None}, "no self-energy"),
        ({"id": "../toy"}, "cannot name a folder"),
    ],
)
def test_a_record_that_does_not_fit_changes_nothing(prepared, change, cause):
    folder, record = prepared
    toy.save(folder / "start.jsonl", [replace(record, **change)])
    before = contents(folder)
    assert cause in shell("sig-init start.jsonl --into '{id}'", folder, ok=(2,)).stderr
    assert contents(folder) == before


def test_a_finished_run_is_left_alone(tmp_path):
    shell(f"cp -r {EXAMPLE}/done/feo-12.6 run", tmp_path)
    before = contents(tmp_path)
    done = shell(f"sig-encode run | sig-init --into run --template {EXAMPLE}/run.abi", tmp_path, ok=(2,))
    assert "left alone" in done.stderr and contents(tmp_path) == before


def test_a_cold_start_takes_a_warm_one_out_of_an_abinit_folder(tmp_path):
    shell(f"sig-encode {EXAMPLE}/done/feo-12.6 | sig-init --into run --template {EXAMPLE}/run.abi", tmp_path)
    assert len(list(tmp_path.glob("run/*Self-omega*"))) == 2
    shell("sig-init --cold --into run", tmp_path)
    assert not list(tmp_path.glob("run/*Self-omega*"))
    assert "ndtset 2" in (tmp_path / "run/run.abi").read_text()


def test_a_solid_dmft_result_starts_a_run_on_another_mesh(tmp_path):
    solid_dmft_fixtures.write_finished(tmp_path / "done")
    solid_dmft_fixtures.write_prepared(tmp_path / "new", n_iw=300)
    shell("sig-encode done | sig-init --into new", tmp_path)
    start = solid_dmft.read_sigma(tmp_path / "new/sigmelt_start.h5")
    matrix_eV = np.vstack([np.zeros(300), start.sigma_eV])[np.array(start.setup.blocks[0].components)]
    exact_eV = solid_dmft_fixtures.sigma_eV(start.omega_eV).transpose(1, 2, 0)
    np.testing.assert_allclose(matrix_eV, exact_eV, atol=3e-3)


def test_a_magnetic_run_keeps_its_spins_apart(tmp_path):
    write_run(tmp_path / "done", magnetic=True, degenerate=True)
    write_run(tmp_path / "new", magnetic=True, finished=False)
    shell(
        "sig-encode done -o a.h5 && sig-retrieve new/case.struct --archive a.h5 | sig-init --into new",
        tmp_path,
    )
    done, new = (np.array(r["sigma_inf_eV"]) for r in records_of("sig-encode done new/sig.inp", tmp_path))
    np.testing.assert_allclose(new, done[[0, 0, 1, 1, 1, 2, 2, 3, 3, 3]], atol=2e-3)
