import os

import pytest

import fake_edmft
from edmft_fixtures import FAKE_COMMAND, write_run
from libsigio.codes import edmft
from libsigio.codes.edmft.params import need_params
from libsigio.errors import InputError


def drive(folder, stop_when=lambda count: False):
    """Run one job as dmft-run does, looking at it after each of its steps. Return its number of solves."""
    job, wanted = edmft.open_job(folder), False

    def look():
        nonlocal wanted
        if stop_when(len(job.poll().solves)) != wanted:
            job.request_stop(wanted := not wanted)

    assert job.prepare(FAKE_COMMAND)[0] == FAKE_COMMAND
    fake_edmft.run(folder, look)
    job.finish()
    return job.poll().solves[-1].number


def test_a_stop_ends_the_job_cleanly_and_a_resume_spends_only_the_rest(tmp_path):
    params = (write_run(tmp_path, finished=False, finish=6) / "params.dat").read_bytes()
    assert drive(tmp_path, lambda count: count >= 2) == 2
    scf = (tmp_path / "case.scf").read_bytes()
    assert drive(tmp_path) == 6
    assert (tmp_path / "params.dat").read_bytes() == params
    assert (tmp_path / ".sigmelt/replaced/1/case.scf").read_bytes() == scf
    with pytest.raises(InputError, match="Raise finish"):
        edmft.open_job(tmp_path).prepare(FAKE_COMMAND)


@pytest.mark.parametrize("settings", ["", "GoodGuess = True\n"])
def test_a_resume_with_one_solve_left_does_not_skip_the_first_dft_step(tmp_path, settings):
    write_run(tmp_path, finish=3, settings=settings)
    solves = len(edmft.read_history(tmp_path).solves)
    with (tmp_path / "params.dat").open("a") as stream:
        stream.write("finish = 4\n")
    assert edmft.open_job(tmp_path).solves_left() == 1
    assert drive(tmp_path) == solves + 1


@pytest.fixture
def running(tmp_path):
    """A job that has logged two cycles of ten."""
    log = (write_run(tmp_path / "other", finish=2) / "info.iterate").read_bytes()
    folder = write_run(tmp_path / "run", finished=False)
    job = edmft.open_job(folder)
    job.prepare(FAKE_COMMAND)
    (folder / "info.iterate").write_bytes(log)
    return job, folder / "params.dat"


def finish_of(path):
    return need_params(path.parent).values.get("finish")


def test_taking_a_stop_back_states_even_a_default_finish(running):
    job, path = running
    path.write_text(original := path.read_text().replace("finish = 10", ""))
    job.request_stop(True)
    assert finish_of(path) == 2
    job.request_stop(False)
    assert finish_of(path) == 50
    job.finish()
    assert path.read_text() == original


@pytest.mark.parametrize(
    ("old", "new", "finish"), [("= 100", "= 77", 10), ("finish = 2 ", "finish = 30 ", 30)]
)
def test_the_budget_and_the_users_edits_survive_a_kill(running, old, new, finish):
    job, path = running
    job.request_stop(True)
    path.write_text(path.read_text().replace(old, new))
    later = edmft.open_job(path.parent)
    assert later.solves_left() == finish - 2
    later.prepare(FAKE_COMMAND)
    assert finish_of(path) == finish - 2
    later.finish()
    assert finish_of(path) == finish
    assert new.strip() in path.read_text()
    assert "dmft-run" not in path.read_text()


def test_a_stop_waits_for_a_half_edited_params_file(running):
    job, path = running
    original = path.read_text()
    path.write_text(original + "x = (")
    job.request_stop(True)
    path.write_text(original)
    assert len(job.poll().solves) == 2
    assert finish_of(path) == 2


def test_a_shared_params_file_is_not_changed_for_other_runs(running, tmp_path):
    job, path = running
    path.symlink_to(common := path.rename(tmp_path / "params.dat"))
    job.request_stop(True)
    assert (finish_of(path), finish_of(common)) == (2, 10)


def test_half_written_files_are_recovered_from_the_newest_copy(tmp_path):
    write_run(tmp_path, finish=3)
    with (tmp_path / "params.dat").open("a") as stream:
        stream.write("finish = 9\n")
    # As after a restart, whose first cycle is newer than the third of the job before it.
    os.utime(tmp_path / "sig.inp.1.1", ((tmp_path / "sig.inp.3.1").stat().st_mtime + 9,) * 2)
    (tmp_path / "sig.inp").write_text("".join((tmp_path / "sig.inp").read_text().splitlines(True)[:99]))
    (tmp_path / "EF.dat").write_text("")
    edmft.open_job(tmp_path).prepare(FAKE_COMMAND)
    assert (tmp_path / "sig.inp").read_bytes() == (tmp_path / "sig.inp.1.1").read_bytes()
    assert edmft.read_sigma(tmp_path).mu_eV == edmft.read_history(tmp_path).solves[-1].mu_eV


def test_the_command_is_required(tmp_path):
    with pytest.raises(InputError, match="--command"):
        edmft.open_job(write_run(tmp_path, finished=False)).prepare(None)
