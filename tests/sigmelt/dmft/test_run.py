"""dmft-run against the stand-in for eDMFT, and against ABINIT itself."""

import os
import re
import shlex
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from scipy.spatial.transform import Rotation

import toy
from commands import ENVIRONMENT, read_records, records_of, shell
from crystals import rattled_feo
from edmft_fixtures import FAKE_COMMAND, iron, write_run
from libsigio.codes import abinit, edmft
from libsigio.codes.abinit.job import find_program
from libsigio.records import read_sigmas
from libsigio.structure import Structure

FAKE_RUN = f"dmft-run --command {shlex.quote(shlex.join([*FAKE_COMMAND, 'paced']))}"
# For the tests that do not compare with the example's finished runs.
COARSE = "ngkpt 3 3 3", "ngkpt 2 2 2"
NO_LOCKS = """
import fcntl
def refuse(*_):
    raise OSError(524, "no locks")
fcntl.flock = refuse
"""
needs_abinit = pytest.mark.skipif(
    not (find_program() or os.environ.get("SIGMELT_REQUIRE_ABINIT")), reason="ABINIT is not installed"
)


def started(command, folder, code, solves):
    """Return a dmft-run whose job in `folder` has logged so many solves."""
    words = [*shlex.split(command), str(folder)]
    process = subprocess.Popen(words, env=ENVIRONMENT, start_new_session=True, stdout=subprocess.DEVNULL)
    while len(code.read_history(folder).solves) < solves:
        assert process.poll() is None
        time.sleep(0.05)
    return process


def held(command, folder):
    """Return a dmft-run whose stand-in stays at its first solve until `release`."""
    (folder / "hold").touch()
    return started(command, folder, edmft, 1)


def release(folder):
    (folder / "hold").unlink()


def test_a_warm_edmft_run_stops_early_and_is_not_run_twice(tmp_path):
    write_run(tmp_path / "done", structure=iron(1, 12))
    for name in ("cold", "warm"):
        write_run(tmp_path / name, structure=iron(1, 12.1), finished=False, finish=30)
    shell(
        "sig-encode done -o a.h5; sig-retrieve warm/case.struct --archive a.h5 | sig-init --into warm",
        tmp_path,
    )
    cold, warm = records_of(f"{FAKE_RUN} -j 2 cold warm", tmp_path)
    assert warm["sustained_from"] == 1 < cold["sustained_from"] and warm["solves"] < cold["solves"] < 12
    assert records_of(f"{FAKE_RUN} warm", tmp_path)[0]["solves"] == warm["solves"]
    assert "finish = 30  # outer cycles" in (tmp_path / "warm/params.dat").read_text()


def to_a_worker(pid, number):
    """After a suspension, whichever thread wakes first takes the signal."""
    os.kill(max(thread.id for thread in psutil.Process(pid).threads() if thread.id != pid), number)


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.kill, signal.SIGTERM, 75),
        (to_a_worker, signal.SIGUSR1, 75),
        (os.killpg, signal.SIGKILL, -9),
        (os.kill, signal.SIGKILL, -9),
    ],
    ids=["asked", "asked in a worker", "all killed", "solver orphaned"],
)
def test_an_interrupted_run_resumes(tmp_path, send, number, status):
    process = held(FAKE_RUN, write_run(tmp_path, finished=False, finish=30))
    send(process.pid, number)
    assert process.wait() == status
    release(tmp_path)
    (verdict,) = records_of(f"{FAKE_RUN} {tmp_path}")
    assert verdict["converged"] and verdict["solves"] < 12


def test_a_running_job_is_left_alone(tmp_path):
    process = held(f"{FAKE_RUN} --fixed", write_run(tmp_path, finished=False))
    try:
        assert "at work here" in shell(f"{FAKE_RUN} --fixed .", tmp_path, ok=(2,)).stderr
        assert "left alone" in shell("sig-init --cold --into .", tmp_path, ok=(2,)).stderr
        assert "still running" in shell("dmft-labels --include-unconverged .", tmp_path, ok=(4,)).stderr
    finally:
        process.terminate()
        process.wait()


def test_without_file_locks_a_run_is_still_guarded_and_resumes_after_a_kill(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(NO_LOCKS)
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", str(tmp_path))
    folder = write_run(tmp_path / "run", finished=False, finish=30)
    process = held(f"{FAKE_RUN} --fixed", folder)
    try:
        assert "at work here" in shell(f"{FAKE_RUN} --fixed .", folder, ok=(2,)).stderr
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    release(folder)
    # No process is to be seen, as from another machine.
    assert records_of("dmft-converged .", folder, ok=(4,))[0]["running"]
    (verdict,) = records_of(f"{FAKE_RUN} .", folder)
    assert verdict["converged"] and not verdict["running"]


@pytest.mark.parametrize(("setting", "threads"), [("-u OMP_NUM_THREADS", "1"), ("OMP_NUM_THREADS=3", "3")])
def test_a_solver_locks_no_hdf5_file_and_gets_one_thread_unless_asked(tmp_path, setting, threads):
    write_run(tmp_path, finished=False)
    solver = "sh -c 'echo $OMP_NUM_THREADS $HDF5_USE_FILE_LOCKING > seen'"
    shell(f"env {setting} dmft-run --command {shlex.quote(solver)} .", tmp_path, ok=(1,))
    assert (tmp_path / "seen").read_text().split() == [threads, "FALSE"]


def test_a_solver_that_a_warning_signal_reaches_first_is_interrupted_and_has_not_failed(tmp_path):
    write_run(tmp_path, finished=False)
    shell("""dmft-run --command "sh -c 'kill -USR1 \\$\\$'" .""", tmp_path, ok=(75,))


def test_the_example_runs_no_more_solvers_than_it_has_processors(tmp_path):
    shell("sigmelt example warmstart .", tmp_path)
    assert "--jobs 1 " in shell("OMP_NUM_THREADS=1 make -n labels.extxyz", tmp_path).stdout


def test_a_failing_solver_is_reported(tmp_path):
    write_run(tmp_path, finished=False)
    assert "exited with status 1" in records_of("dmft-run --command false .", tmp_path, ok=(1,))[0]["reason"]


@pytest.fixture
def example(tmp_path):
    shell("sigmelt example warmstart . && make runs/new-warm/run.abi", tmp_path)
    return tmp_path


@needs_abinit
def test_the_warm_example_passes_at_once_and_survives_a_kill_that_halved_its_self_energy(example):
    folder = example / "runs/new-warm"
    process = started("dmft-run --fixed", folder, abinit, 1)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    os.truncate(next(folder.glob("*DS3Self-omega*")), 5000)
    assert "CPU s" in shell("dmft-run runs/new-warm --error 0.03 -o verdicts.jsonl", example).stderr
    (warm,) = read_records((example / "verdicts.jsonl").read_text())
    assert warm["converged"] and warm["sustained_from"] == 1 and warm["solves"] <= 8
    assert warm["launches"] == 2 and warm["fixed_point_error_eV"] < 0.04
    # The example's cold run, which `make demo` repeats, ends at this energy.
    assert warm["fixed_point_eV"] == pytest.approx(-1035.89, abs=0.1)
    assert abinit.read_history(folder).ended
    assert "1 added" in shell("sig-encode runs/new-warm -o archive.h5", example).stderr


@needs_abinit
@pytest.mark.parametrize(
    ("damage", "cause"),
    [("rm *Self-omega*", "ignored its start"), ('sed -i "/#dc/d" *Self-omega*', "misread")],
)
def test_a_start_that_abinit_did_not_take_is_noticed(example, damage, cause):
    path = example / "runs/new-warm/run.abi"
    path.write_text(path.read_text().replace(*COARSE))
    (example / "launch").write_text(f'#!/bin/sh\n{damage}\nexec {find_program()} "$@"\n')
    (example / "launch").chmod(0o755)
    (verdict,) = records_of("OMP_NUM_THREADS=1 dmft-run runs/new-warm --command ./launch", example, ok=(1,))
    assert cause in verdict["reason"]


@needs_abinit
def test_an_input_that_abinit_refuses_is_reported_with_its_reason(example):
    shell("sed -i 's/dmft_nwlo 100/dmft_nwlo 50/' run.abi && make runs/new-cold/run.abi", example)
    assert "dmft_nwlo is 50" in records_of("dmft-run runs/new-cold", example, ok=(1,))[0]["reason"]


@needs_abinit
def test_a_learned_start_passes_at_once_in_an_input_that_reads_its_wavefunctions(example):
    shell("make predicted.jsonl", example)
    text = re.sub(r"ndtset 2|getwfk2 1|prtwf2 0|#.*", "", (example / "run.abi").read_text())
    first, second = (
        re.sub(rf"([a-z]){ours}\b", r"\1", re.sub(rf"\b[a-z]+{other} [^a-z\n]*(e[V-]\d*)?", "", text))
        for ours, other in ("12", "21")
    )
    (example / "run.abi").write_text(second.replace("nstep 25", "nstep 1 irdwfk 1"))
    shell("sig-init --cold new.extxyz --template run.abi --into one", example)
    geometry = (example / "one/run.abi").read_text().partition("# The structure")[2].partition("\n")[2]
    (example / "dft.abi").write_text(first + geometry)
    shell(
        f"{find_program()} dft.abi && mv dfto_WFK one/runi_WFK && sig-init predicted.jsonl --into one",
        example,
    )
    assert records_of("dmft-run one", example, ok=(1,))[0]["sustained_from"] == 1


@needs_abinit
def test_abinits_orbitals_turn_as_we_take_them_to(example):
    """Hubbard I has no noise, so a wrong sign or order of the harmonics would show in the couplings."""
    template, structure = example / "run.abi", rattled_feo(5)
    text = template.read_text().replace("solv 5", "solv 2").replace("nstep2 25", "nstep2 1")
    template.write_text(text.replace(*COARSE))
    turn = Rotation.random(rng=3).as_matrix()
    turned = Structure.of(structure.symbols, structure.cell @ turn, structure.positions @ turn)
    toy.save(example / "two.extxyz", [structure, turned])
    shell("sig-init --cold two.extxyz --template run.abi --into '{id}' | dmft-run", example, ok=(1,))
    shell("sig-encode 0 --include-unconverged -o a.h5 && sig-encode 1 -o truth.jsonl", example)
    shell("sig-retrieve two.extxyz --archive a.h5 -o starts.jsonl", example)
    records = [*read_sigmas(example / "starts.jsonl"), *read_sigmas(example / "truth.jsonl")]
    unturned, start, truth = map(toy.matrices_eV, records)
    assert np.linalg.norm(start - truth) < 0.05 * np.linalg.norm(unturned - truth)
