import csv
import gzip
import shutil
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import EXAMPLE
from crystals import rattled_feo
from libsigio.codes import abinit
from libsigio.codes.abinit.geometry import with_structure
from libsigio.codes.abinit.log import SETTLED_DENSITY_RESIDUAL, LogReader
from libsigio.codes.abinit.selfenergy import format_self_file, read_self_file
from libsigio.codes.abinit.settings import frequencies_eV, setup_of
from libsigio.codes.abinit.start import with_frozen_stage
from libsigio.codes.abinit.variables import Input, stages_of
from libsigio.convergence import judge
from libsigio.errors import InputError
from libsigio.state import same_state, state_of
from libsigio.units import BOHR_A, HARTREE_EV

DONE = EXAMPLE / "done" / "feo-12.6"
LOG = gzip.decompress((DONE / "run.log.gz").read_bytes())
TEMPLATE = (EXAMPLE / "run.abi").read_text()


def solves_of(*pieces):
    reader = LogReader([])
    for piece in pieces:
        reader.feed(piece)
    reader.feed(b"", last=True)
    return reader.history().solves


@pytest.mark.parametrize("name", ["feo_t2_cold", "feo_t2_warm", "fe2_cold", "fe2_warm"])
def test_the_log_gives_the_published_table(shared, name):
    with (shared / "abinit/iterations.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row["run"] == name]
    solves = abinit.read_history(shared / "abinit" / name).solves
    ours = [(*pair, s.energy_eV, s.mu_eV) for s in solves for pair in zip(s.n_imp, s.n_lat, strict=True)]
    theirs = [[float(row[key]) for key in ("n_imp", "n_lat", "etot_eV", "mu_eV")] for row in rows]
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_cold_run_cut_after_its_first_solve_passes_and_has_not_converged(shared, tmp_path):
    log = gzip.decompress((shared / "abinit/feo_t2_cold/run.log.gz").read_bytes())
    first = log.index(b"Start of DMFT calculation")
    (tmp_path / "run.log").write_bytes(log[: log.index(b"Start of DMFT calculation", first + 1)])
    verdict = judge(abinit.read_history(tmp_path / "run.log"))
    assert (verdict.sustained_from, verdict.converged) == (1, False)


@given(st.lists(st.integers(0, len(LOG)), min_size=1, max_size=40))
def test_a_growing_log_reads_as_a_whole_one_and_a_cut_one_as_its_start(cuts):
    edges, whole = [0, *sorted(cuts), len(LOG)], solves_of(LOG)
    assert solves_of(*(LOG[a:b] for a, b in pairwise(edges))) == whole
    assert (cut := solves_of(LOG[: cuts[0]])) == whole[: len(cut)]


def test_a_restart_continues_the_count():
    assert [solve.number for solve in solves_of(LOG, LOG)] == list(range(1, 51))


def test_the_grid_is_the_one_that_abinit_wrote_and_its_file_comes_back(tmp_path):
    file = read_self_file(next(DONE.glob("*Self-omega*")))
    np.testing.assert_allclose(frequencies_eV(Input(TEMPLATE, "run.abi")), file.omega_eV, rtol=1e-5)
    (tmp_path / "copy").write_bytes(format_self_file(file))
    np.testing.assert_allclose(read_self_file(tmp_path / "copy").sigma_eV, file.sigma_eV)


def test_numbers_as_abinit_allows_them():
    variables = Input("ACELL 2*3.0 1.5d0 Angstr ! note\nxred=1/3 -sqrt(0.25) *2 ecut 1 ecut2 27.2 eV", "a")
    np.testing.assert_allclose(variables.numbers("acell", 0, 3) * BOHR_A, [3, 3, 1.5])
    np.testing.assert_allclose(variables.numbers("xred", 0, 4), [1 / 3, -0.5, 2, 2])
    assert [variables.numbers("ecut", k, 1)[0] for k in (1, 2)] == pytest.approx([1, 27.2 / HARTREE_EV])


@pytest.mark.parametrize(
    ("extra", "cause"), [("ecut 9", "set twice"), ('include "a"', "not supported"), ("nspinor 2", "spinor")]
)
def test_an_input_that_would_be_misread_is_refused(extra, cause):
    with pytest.raises(InputError, match=cause):
        setup_of(Input(f"{TEMPLATE}\n{extra}", "run.abi"))


def test_the_frozen_stage_goes_before_an_unchanged_solving_one():
    structure = rattled_feo(3)
    before = with_structure(Input(TEMPLATE, "run.abi"), structure)
    after = with_frozen_stage(before)
    assert (stages_of(after).frozen, stages_of(after).solving) == (2, 3)
    assert setup_of(after) == setup_of(before)
    assert [after.integer(name, 3) for name in ("nstep", "getden", "getwfk", "nline")] == [25, 2, 2, 5]
    assert with_frozen_stage(after).text == after.text
    np.testing.assert_allclose(setup_of(after).structure.positions, structure.positions, atol=1e-9)


@pytest.fixture
def finished(tmp_path):
    return shutil.copytree(DONE, tmp_path / "run")


def test_settings_that_the_log_does_not_echo_come_from_the_input(finished):
    path = finished / "run.abi"
    path.write_text(path.read_text().replace("dmft_dc 1", "dmft_dc2 5 dmft_t2g 1"))
    setup = abinit.read_setup(finished)
    assert (setup.double_counting, setup.blocks[0].orbitals) == ("fll non-magnetic", ["xy", "yz", "xz"])
    path.unlink()
    assert abinit.read_setup(finished / "run.log.gz").double_counting is None


def test_a_final_file_belongs_to_its_run_and_a_copy_does_not(finished):
    final = next(finished.glob("*Self-omega*"))
    copy = shutil.copy(final, finished / f"start_{final.name}")
    assert (abinit.run_of(final), abinit.run_of(copy)) == (finished, None)


def test_the_latest_main_output_is_read(finished):
    (finished / "run.log.gz").unlink()
    (finished / "run.abo").write_bytes(LOG[: len(LOG) // 2])
    (finished / "run.abo0001").write_bytes(LOG)
    assert len(abinit.read_history(finished).solves) == 25


def test_a_template_without_atoms_has_a_state():
    template, run = abinit.read_setup(EXAMPLE / "run.abi"), abinit.read_setup(DONE)
    assert template.structure is None and same_state(state_of(template), state_of(run))


BANNER = ".Version 10.0.3 of ABINIT\n"


def step_text(number, n_lat, n_imp):
    """One solve between occupancies that are neither's. The energy is -10 - number Ha and μ is 0.25 Ha."""

    def occupancies(values, axis="w"):
        return "".join(
            f" For Correlated Atom {site}\n Nb of Corr. elec. from G({axis}) is: {value:.6f}\n"
            for site, value in enumerate(values, 1)
        )

    return (
        occupancies([1.0] * len(n_lat))
        + occupancies(n_lat)
        + " ===  Solve impurity model\n"
        + occupancies(n_imp, "tau")
        + occupancies([2.0] * len(n_lat))
        + " Final  value for Fermi level 0.250000\n"
        + f" ETOT {number} {-10.0 - number:.6f} 1.000E-03 2.000E-09 4.000E-02\n"
    )


def warning(message):
    return f"--- !WARNING\nmessage: |\n    {message}\n...\n\n"


def test_a_log_of_two_sites_gives_the_occupancies_on_either_side_of_each_solve(tmp_path):
    steps = step_text(1, [6.1, 6.2], [6.3, 6.4]) + step_text(2, [6.5, 6.6], [6.7, 6.8])
    (tmp_path / "run.log").write_text(BANNER + steps)
    history = abinit.read_history(tmp_path / "run.log")
    assert (history.n_sites, history.ended, history.failure) == (2, False, None)
    assert [(s.number, s.n_lat, s.n_imp) for s in history.solves] == [
        (1, (6.1, 6.2), (6.3, 6.4)),
        (2, (6.5, 6.6), (6.7, 6.8)),
    ]
    last = history.solves[-1]
    assert (last.energy_eV, last.mu_eV) == pytest.approx((-12 * HARTREE_EV, 0.25 * HARTREE_EV))
    assert last.density_residual == pytest.approx(0.04 / SETTLED_DENSITY_RESIDUAL)


def test_a_missing_start_is_a_cold_one_and_no_failure():
    reader = LogReader([])
    text = BANNER + warning("Self file does not exist or is incomplete") + "    File does not exist\n"
    # What tells it from an incomplete file may come with the next piece.
    for line in (text + step_text(1, [6.1], [6.3])).encode().splitlines(keepends=True):
        reader.feed(line)
    reader.feed(b"", last=True)
    assert (reader.started_cold, reader.history().failure, len(reader.solves)) == (True, None, 1)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Dimensions in self are not correct", "has the wrong dimensions"),
        ("Self file does not exist or is incomplete", "is incomplete"),
    ],
)
def test_a_run_that_misread_its_start_has_no_results(tmp_path, message, cause):
    (tmp_path / "run.log").write_text(BANNER + warning(message))
    with pytest.raises(InputError, match=f"misread its start: the self-energy file {cause}"):
        abinit.read_sigma(tmp_path / "run.log")


def test_an_exponent_of_three_digits_is_read_in_a_self_energy(tmp_path):
    rows = "0.1 0.5E+00 -0.34515405058572500-100\n0.3 0.74763300094519600-101 -0.25E-100\n"
    (tmp_path / "file").write_text(f"# title\n#### 1 1 1 1 2 0.1-120\n{rows}#dc 0.5 0.2-300\n")
    file = read_self_file(tmp_path / "file")
    exact = [0.5 - 0.345154050585725e-100j, 0.747633000945196e-101 - 0.25e-100j]
    np.testing.assert_allclose(file.sigma_eV.ravel().view(float) / HARTREE_EV, np.array(exact).view(float))
    assert file.mu_eV / HARTREE_EV == pytest.approx(1e-121, abs=0)


@pytest.mark.parametrize("residuals", ["1.000E-03 2.000-109", "-1.000-103 2.000E-109", "1.0E-03-2.000-109"])
def test_an_exponent_of_three_digits_loses_no_solve(residuals):
    text = step_text(1, [6.1], [6.3])
    assert solves_of(text.replace("1.000E-03 2.000E-09", residuals).encode()) == solves_of(text.encode())
