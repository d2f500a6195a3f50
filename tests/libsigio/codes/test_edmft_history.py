import shutil

import numpy as np
import pytest

import fake_edmft
from edmft_fixtures import write_run
from libsigio.codes import edmft
from libsigio.errors import InputError

RY = 13.605693123
HEADER = "  #   #.   #           mu          Vdc            Etot\n"


def row(cycle, step=0, n_lat=6.0, n_imp=6.1):
    values = [9, 25, -100, -101, -102, n_lat, n_imp, 0, 0]
    return f"  0 {cycle:3}.{step:4} " + " ".join(f"{value:12.6f}" for value in values) + "\n"


def history(tmp_path, text):
    (tmp_path / "log").write_text(text)
    assert edmft.claims(tmp_path / "log")
    return edmft.read_history(tmp_path / "log")


def test_lanio2_has_seven_solves_under_any_name(shared, tmp_path):
    found = edmft.read_history(shared / "edmft/LaNiO2_500K")
    last = found.solves[-1]
    assert [solve.number for solve in found.solves] == [1, 2, 3, 4, 5, 6, 7]
    assert (last.n_lat, last.n_imp, last.mu_eV, found.n_sites) == ((8.476712,), (8.475371,), 9.983573, 1)
    assert last.energy_eV == pytest.approx(-20338.263899 * RY, abs=1e-5)
    assert history(tmp_path, found.logs[0].read_text()).solves == found.solves


def test_restarts_merged_fields_and_unfinished_lines(tmp_path):
    text = (
        HEADER
        + row(0)
        + row(0, 1000, n_lat=6.05)
        + row(1)[:30]
        + HEADER
        + HEADER
        + row(0)
        + row(1).rstrip()[:-1]
    )
    assert [(s.number, s.n_lat) for s in history(tmp_path, text).solves] == [(1, (6.05,)), (2, (6.0,))]


def test_a_diverged_run_is_a_failure(tmp_path):
    found = history(tmp_path, HEADER + row(0) + row(1, n_lat=np.nan))
    assert (len(found.solves), found.failure) == (1, "line 3 of the log is not finite: the run diverged")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  #.  #   mu  Eimp\n  1.  1  9.0 -1.0 -2.0 25.0 6.0\n", "log:2: this is the 7-field"),
        (HEADER + row(0)[:60] + "\n" + row(1), "log:2: this is not a whole row"),
    ],
)
def test_unusable_logs_are_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        history(tmp_path, text)


@pytest.mark.parametrize("good_guess", [False, True])
@pytest.mark.parametrize("per_cycle", ["", "max_dmft_iterations = 1", "max_dmft_iterations = 3"])
def test_solves_are_counted_as_the_solver_was_called(tmp_path, good_guess, per_cycle):
    params = write_run(tmp_path, finished=False, impurities=2, finish=4) / "params.dat"
    params.write_text(
        params.read_text().replace("max_dmft_iterations = 1", f"{per_cycle}\nGoodGuess={good_guess}")
    )
    assert edmft.read_history(tmp_path).solves == []
    fake_edmft.run(tmp_path)
    fake_edmft.run(tmp_path)
    found = edmft.read_history(tmp_path)
    assert found.solves[-1].number == 2 * (tmp_path / "case.dayfile").read_text().count(">impurity")
    assert (len(found.solves), len(found.solves[0].n_imp), found.n_sites) == (8 - 2 * good_guess, 2, 2)


def test_lanio2_labels(shared):
    labels = edmft.read_labels(shared / "edmft/LaNiO2_500K")
    assert (labels.energy_kind, labels.forces_eV_per_A) == ("internal", None)
    assert "prints no forces" in labels.forces_note
    energies_eV = [labels.energy_eV, *labels.other_energies_eV.values()]
    assert energies_eV == pytest.approx(
        np.array([-20338.263899, -20338.268436, -20338.257547]) * RY, abs=1e-5
    )


def test_plain_dft_has_no_labels(shared):
    with pytest.raises(InputError, match="no results"):
        edmft.read_labels(shared / "edmft/wien2k/CrO2-sp.scf")


def test_forces_need_to_be_complete_and_from_the_final_step(tmp_path):
    run = write_run(tmp_path / "for", impurities=2, forces=True, finish=3)
    assert edmft.read_labels(run).forces_eV_per_A == pytest.approx(
        np.outer([-1, 1], [0.025711, 0, 0]), abs=1e-6
    )
    other = write_run(tmp_path / "tot", impurities=2, finish=2)
    assert "partial" in edmft.read_labels(other).forces_note
    shutil.copy(run / "case.scf", other)
    labels = edmft.read_labels(other)
    assert labels.forces_eV_per_A is None
    assert "does not end with the step" in labels.forces_note


def test_each_column_of_the_last_row_reaches_the_solve_and_the_labels(tmp_path):
    (tmp_path / "info.iterate").write_text(HEADER + row(0, n_lat=5) + row(1))
    last, labels = edmft.read_history(tmp_path).solves[-1], edmft.read_labels(tmp_path)
    assert (last.number, last.mu_eV, last.n_lat, last.n_imp) == (2, 9, (6,), (6.1,))
    energies_eV = [last.energy_eV, labels.energy_eV, *labels.other_energies_eV.values()]
    assert energies_eV == pytest.approx(np.array([-100, -100, -101, -102]) * RY)
    assert (labels.energy_kind, labels.structure, labels.forces_eV_per_A) == ("internal", None, None)


def test_an_scf_file_gives_labels_only_beside_a_dmft_log(tmp_path):
    scf = write_run(tmp_path, finish=2) / "case.scf"
    assert edmft.read_labels(scf).energy_eV == edmft.read_history(tmp_path).solves[-1].energy_eV
    (tmp_path / "info.iterate").unlink()
    with pytest.raises(InputError, match="no results of a DMFT run"):
        edmft.read_labels(scf)
