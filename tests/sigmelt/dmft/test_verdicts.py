import gzip
import io

import ase.io
import h5py
import numpy as np
import pytest

import fake_edmft
import in_process
import solid_dmft_fixtures
from commands import EXAMPLE, records_of, shell
from edmft_fixtures import write_run

RYDBERG_EV = 13.605693


def labels(command, cwd=None, ok=(0,)):
    return ase.io.read(io.StringIO(shell(command, cwd, ok).stdout), ":", "extxyz")


def test_the_counts_of_published_runs(shared):
    names = "edmft/LaNiO2_500K edmft/dmftwdft_LaNiO3 abinit/feo_t2_cold abinit/feo_t2_warm"
    found = records_of(f"dmft-converged {names}", shared)
    assert [(r["sustained_from"], r["solves"]) for r in found] == [(1, 7), (9, 30), (10, 25), (3, 25)]
    assert found[2]["branch"] == found[3]["branch"] == 1


def test_two_runs_of_one_structure_with_different_energies_are_distinct_branches(tmp_path):
    write_run(tmp_path / "a")
    log = write_run(tmp_path / "b") / "info.iterate"
    log.write_text(log.read_text().replace("-2500.1", "-2500.2"))
    first, second = records_of("dmft-converged a b --plot both.png", tmp_path)
    assert (first["branch"], second["branch"]) == (1, 2) and "1.361 eV" in second["branch_difference"]
    assert (tmp_path / "both.png").read_bytes().startswith(b"\x89PNG")


def test_exit_codes_tell_no_from_not_yet_from_unreadable(tmp_path):
    write_run(tmp_path / "good")
    write_run(tmp_path / "short", finish=2)
    shell("dmft-converged good short", tmp_path, ok=(1,))
    assert len(records_of("dmft-converged good absent", tmp_path, ok=(3,))) == 1
    with (tmp_path / "short/info.iterate").open("a"):
        assert records_of("dmft-converged short", tmp_path, ok=(4,))[0]["running"]


def test_an_abinit_label_is_the_estimated_internal_energy_without_forces():
    run = EXAMPLE / "done/feo-12.6"
    last = gzip.decompress((run / "run.log.gz").read_bytes()).rpartition(b" ETOT ")[2].split()[1]
    (atoms,) = labels(f"dmft-labels {run}")
    assert atoms.info["last_solve_eV"] == pytest.approx(float(last) * 2 * RYDBERG_EV, abs=1e-4)
    # The mean of the last ten solves, which scatter by 8 meV.
    assert atoms.calc.results == {"energy": pytest.approx(-1035.093, abs=4 * atoms.info["energy_error_eV"])}
    assert 0.002 < atoms.info["energy_error_eV"] < 0.01
    assert (atoms.info["energy_kind"], atoms.get_volume()) == ("internal", pytest.approx(12.6, abs=1e-4))


def test_only_converged_runs_are_labelled_and_only_complete_forces_given(tmp_path):
    write_run(tmp_path / "complete", impurities=2, forces=True)
    write_run(tmp_path / "partial", impurities=3)
    write_run(tmp_path / "short", finish=2)
    complete, partial = labels("dmft-labels complete partial short", tmp_path, ok=(1,))
    # One mRy per bohr, along a.
    np.testing.assert_allclose(complete.get_forces(), np.outer([-1, 1], [0.0257110, 0, 0]), atol=1e-6)
    assert "forces" not in partial.calc.results


def test_the_label_of_a_published_run(shared):
    (atoms,) = labels(f"dmft-labels {shared}/edmft/LaNiO2_500K")
    assert atoms.get_potential_energy() == pytest.approx(-20338.263899 * RYDBERG_EV, abs=0.01)


@pytest.mark.parametrize("idle", [slice(0, 10), slice(5, 10)], ids=["both impurities", "the second"])
def test_a_run_with_a_zero_self_energy_is_neither_converged_nor_archived(tmp_path, idle):
    path = write_run(tmp_path / "run", impurities=2) / "sig.inp"
    omega_eV, sigma_eV, counted_eV = fake_edmft.read_sig_inp(path)
    sigma_eV[idle] = counted_eV[0]
    fake_edmft.write_sig_inp(path, omega_eV, sigma_eV, counted_eV)
    for command in ("dmft-converged run", "dmft-labels run", "sig-encode run -o a.h5"):
        assert "the solver never ran" in in_process.shell(command, tmp_path, ok=(1,)).stderr
    assert not (tmp_path / "a.h5").exists()


def test_a_cold_start_without_a_log_is_not_archived(tmp_path):
    (write_run(tmp_path / "run", finished=False) / "sig.inp").rename(tmp_path / "cold")
    assert "the solver never ran" in in_process.shell("sig-encode cold -o a.h5", tmp_path, ok=(1,)).stderr


def test_a_log_whose_rows_repeat_is_not_converged(tmp_path):
    log = write_run(tmp_path / "run", finish=7) / "info.iterate"
    text = log.read_text()
    log.write_text(text + text.splitlines(keepends=True)[-1].replace("  6.   2", "  7.   0"))
    assert "repeats its row from solve 7" in in_process.shell(f"dmft-converged {log}", ok=(1,)).stderr


@pytest.mark.parametrize(("solver", "status"), [("cthyb", 1), ("hubbardI", 0)])
def test_only_a_deterministic_solver_of_solid_dmft_may_repeat_itself(tmp_path, solver, status):
    with h5py.File(solid_dmft_fixtures.write_finished(tmp_path) / "out/model.h5", "r+") as archive:
        solid_dmft_fixtures.put(archive["DMFT_input"], {"solver_params": [{"type": solver}]})
    assert ("repeats" in in_process.shell("dmft-converged .", tmp_path, ok=(status,)).stderr) == status


def test_a_solid_dmft_run_whose_mu_climbs_is_not_converged(tmp_path):
    with h5py.File(solid_dmft_fixtures.write_finished(tmp_path) / "out/model.h5", "r+") as archive:
        for number, value in archive["DMFT_results/observables/mu"].items():
            value[()] += 0.035 * int(number)
    assert "drifts by +0.035 eV" in in_process.shell("dmft-converged .", tmp_path, ok=(1,)).stderr


def test_launches_are_counted_where_the_log_shows_them(tmp_path):
    fake_edmft.run(write_run(tmp_path / "edmft", finish=4))
    solid_dmft_fixtures.write_finished(tmp_path / "solid")
    (tmp_path / "run.log").write_bytes(
        3 * gzip.decompress((EXAMPLE / "done/feo-12.6/run.log.gz").read_bytes())
    )
    found = in_process.records_of(f"dmft-converged edmft solid run.log {EXAMPLE}/done/feo-12.6", tmp_path)
    assert [verdict["launches"] for verdict in found] == [2, None, 3, 1]
