import gzip
import io

import ase.io
import numpy as np
import pytest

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


def test_an_abinit_label_is_the_last_internal_energy_without_forces():
    run = EXAMPLE / "done/feo-12.6"
    last = gzip.decompress((run / "run.log.gz").read_bytes()).rpartition(b" ETOT ")[2].split()[1]
    (atoms,) = labels(f"dmft-labels {run}")
    assert atoms.calc.results == {"energy": pytest.approx(float(last) * 2 * RYDBERG_EV)}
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
