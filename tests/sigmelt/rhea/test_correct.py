"""rhea-correct as a command."""

import os
import signal
import subprocess
import time

import ase.io
import jsonschema
import numpy as np
import pytest
from ase import Atoms

from alloys import EMT_NAME, with_emt
from commands import ENVIRONMENT, ROOT, read_records
from in_process import records_of, shell
from libsigio.formats.lattice_labels import Label
from schemas import schema_of
from sigmelt.potentials.loading import load_potential

SLOW = """
import os, time
from ase.calculators.emt import EMT
class Slow(EMT):
    def calculate(self, *arguments):
        print("chatter")
        open("calls", "a").write(".")
        # After three frames, wait for the signal of the test that asked for it, while that test lives.
        while os.environ.get("HELD_BY") == str(os.getppid()) and len(list(open("a.jsonl.checkpoint"))) > 3:
            time.sleep(0.01)
        super().calculate(*arguments)
"""
UNTRAINED_MACE = """
import os
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
def make():
    import e3nn, numpy as np, torch
    from ase.calculators.emt import EMT
    from ase.calculators.mixing import LinearCombinationCalculator
    from e3nn.o3 import Irreps
    from mace import calculators, modules
    assert e3nn.__version__ == "0.4.4"
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    block = modules.interaction_classes["RealAgnosticResidualInteractionBlock"]
    model = modules.ScaleShiftMACE(
        r_max=4.0, num_bessel=4, num_polynomial_cutoff=5, max_ell=1, interaction_cls=block,
        interaction_cls_first=block, num_interactions=2, num_elements=2, hidden_irreps=Irreps("4x0e"),
        MLP_irreps=Irreps("4x0e"), atomic_energies=np.zeros(2), avg_num_neighbors=3, atomic_numbers=[29, 79],
        correlation=2, gate=torch.nn.functional.silu, atomic_inter_scale=1.0, atomic_inter_shift=0.0,
    )
    # Random weights alone have no minimum in volume.
    mace = calculators.MACECalculator(models=[model], default_dtype="float64")
    return LinearCombinationCalculator([EMT(), mace], [1, 1])
"""


def without(records, *names):
    return [{key: value for key, value in record.items() if key not in names} for record in records]


def test_every_frame_of_every_file_gets_one_record(copper_gold, tmp_path):
    broken = with_emt(copper_gold[0])
    broken.calc.results["energy"] = np.nan
    odd = [
        copper_gold[0].copy(),
        broken,
        with_emt(copper_gold[0][1:]),
        Atoms("Cu2", [[0] * 3, [2] * 3]),
    ]
    ase.io.write(tmp_path / "odd.extxyz.gz", odd)
    ase.io.write(tmp_path / "good.traj", copper_gold[:2])
    records = records_of(f"rhea-correct odd.extxyz.gz good.traj --surrogate {EMT_NAME}", tmp_path)
    assert [(r["index"], r["n_frames"]) for r in records] == [(index, 6) for index in range(6)]
    for record, word in zip(records, ["unlabelled", "not finite", "vacanc", "not periodic"], strict=False):
        assert (record["status"], record["e_lattice_eV_per_atom"]) == ("rejected", None) and word in record[
            "reason"
        ]
    for record in records[4:]:
        assert record["e_lattice_eV_per_atom"] == pytest.approx(record["info"]["truth"], abs=1e-5)
    for record in records:
        jsonschema.validate(record, schema_of(Label))


def test_shards_of_one_saved_fit_merge_into_the_serial_result(fitted, tmp_path):
    frames = fitted[0] / "frames.extxyz"
    serial = records_of(f"rhea-correct {frames} --save fit.h5 | rhea-gate", tmp_path)
    shell(f"rhea-correct {frames} --surrogate fit.h5 --shard 1/2 -o 1", tmp_path)
    shell("rhea-correct --surrogate fit.h5 --shard 2/2 -o 2", tmp_path, stdin=frames.read_text())
    merged = records_of("rhea-gate 1 2", tmp_path)
    assert without(merged, "history", "source", "n_frames") == without(
        serial, "history", "source", "n_frames"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2", "fit.h5"] and len(serial) == 80


def test_a_cut_off_file_keeps_its_good_frames_and_fails_the_gate(fitted, tmp_path):
    done = shell(
        f"head -50 {fitted[0]}/frames.extxyz | rhea-correct --surrogate {EMT_NAME} -o a", tmp_path, (3,)
    )
    assert [r["status"] for r in records_of("cat a", tmp_path)] == ["ok"] * 3 + ["rejected"]
    assert "<stdin>:43" in done.stderr and "end is missing" in shell("rhea-gate a", tmp_path, (3,)).stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGUSR1, 75), (signal.SIGKILL, -9)])
def test_a_stopped_run_resumes_and_refuses_changes(copper_gold, tmp_path, number, status):
    (tmp_path / "slow.py").write_text(SLOW)
    ase.io.write(tmp_path / "a.extxyz", copper_gold[:12:2])
    command, checkpoint = (
        "rhea-correct a.extxyz --surrogate slow.py:Slow -o a.jsonl",
        tmp_path / "a.jsonl.checkpoint",
    )
    job = subprocess.Popen(command.split(), cwd=tmp_path, env={**ENVIRONMENT, "HELD_BY": str(os.getpid())})
    while job.poll() is None and not (checkpoint.exists() and checkpoint.read_text().count("\n") > 3):
        time.sleep(0.01)
    job.send_signal(number)
    assert job.wait() == status and not (tmp_path / "a.jsonl").exists()
    with checkpoint.open("a") as stream:
        stream.write('{"format":"latt')
    assert "other options" in shell(f"{command} --lattice fcc", tmp_path, (2,)).stderr
    ase.io.write(tmp_path / "b.extxyz", copper_gold[1:12:2])
    assert "other frames" in shell(command.replace("a.extxyz", "b.extxyz"), tmp_path, (2,)).stderr
    (tmp_path / "calls").unlink()
    shell(command, tmp_path)
    (tmp_path / "calls").rename(tmp_path / "resumed")
    whole = records_of(command.removesuffix("-o a.jsonl"), tmp_path)
    assert without(read_records((tmp_path / "a.jsonl").read_text()), "history") == without(whole, "history")
    assert (tmp_path / "resumed").stat().st_size < 0.7 * (tmp_path / "calls").stat().st_size
    assert not checkpoint.exists()


@pytest.mark.parametrize("options", ["-o a.extxyz", "--save a.extxyz", "--save x -o x", "--checkpoint notes"])
def test_no_file_of_the_users_is_replaced(copper_gold, tmp_path, options):
    ase.io.write(tmp_path / "a.extxyz", copper_gold[:2])
    (tmp_path / "notes").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    shell(f"rhea-correct a.extxyz {options}", tmp_path, (2,))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_frames_of_two_sources_are_not_pooled_unasked(copper_gold, tmp_path):
    ase.io.write(
        tmp_path / "a.extxyz", [with_emt(copper_gold[0], labelled_by=code) for code in ("VASP", "QE")]
    )
    assert "--pool" in shell(f"rhea-correct a.extxyz --surrogate {EMT_NAME}", tmp_path, (2,)).stderr


def test_mace_runs_under_its_own_python(copper_gold, tmp_path, monkeypatch):
    python = ROOT / ".venv/mace/bin/python"
    if not python.exists():
        pytest.skip("`make test` installs MACE")
    (tmp_path / "untrained.py").write_text(UNTRAINED_MACE)
    twins = [atoms.copy() for atoms in copper_gold[:2]]
    calculator = load_potential(f"{python}::{tmp_path}/untrained.py:make")
    for atoms in twins:
        atoms.info["dft_energy"] = calculator.get_potential_energy(atoms)
    ase.io.write(tmp_path / "a.extxyz", twins)
    # Starting MACE takes longer than all the rest.
    monkeypatch.setattr("sigmelt.rhea.correction.job.load_potential", lambda _: calculator)
    first, second = records_of("rhea-correct a.extxyz --surrogate mace", tmp_path)
    # With itself as the truth it must be exact, and it is not EMT alone.
    assert first["e_lattice_eV_per_atom"] == pytest.approx(second["e_lattice_eV_per_atom"], abs=1e-6)
    assert abs(first["e_lattice_eV_per_atom"] - first["info"]["truth"]) > 1e-3


def test_another_python_reports_its_faults(copper_gold, tmp_path):
    ase.io.write(tmp_path / "a.extxyz", copper_gold[:2])
    (tmp_path / "dying.py").write_text(SLOW.replace('print("chatter")', "os._exit(7)"))
    for name, cause in [
        ("none::a:b", "cannot be run"),
        ("python::absent:b", "absent"),
        ("python::dying:Slow", "status 7"),
    ]:
        assert cause in shell(f"rhea-correct a.extxyz --surrogate {name}", tmp_path, (2,)).stderr


def test_real_twins_get_one_label(shared):
    records = records_of(f"rhea-correct {shared}/alloys/nbmotaw_binary_small_cells.extxyz.gz")
    records.sort(key=lambda record: record["info"]["pair_id"])
    raw, labels = (
        np.diff(np.reshape([r[key] for r in records], (-1, 2)))
        for key in ("e_dft_eV_per_atom", "e_lattice_eV_per_atom")
    )
    assert np.sqrt(np.mean(labels**2)) < 1.5e-3 < np.sqrt(np.mean(raw**2)) / 10


def test_the_example_finds_gpaws_own_lattice_energies_and_icet_fits_its_cells(tmp_path):
    import icet
    from ase.build import bulk

    shell("sigmelt example labels . && make all holdout > report", tmp_path)
    raw, _, ours, _ = (
        float(line.split()[-2])
        for line in (tmp_path / "report").read_text().splitlines()
        if line.startswith(("raw", "corrected"))
    )
    assert ours < raw / 3
    known = [r for r in records_of("cat kept.jsonl", tmp_path) if "true_lattice_eV_per_atom" in r["info"]]
    errors_eV = [r["e_lattice_eV_per_atom"] - r["info"]["true_lattice_eV_per_atom"] for r in known]
    assert len(known) > 25 and np.sqrt(np.mean(np.square(errors_eV))) < 0.006
    assert (tmp_path / "gate.png").exists() and (tmp_path / "hull.png").exists()
    cells = ase.io.read(tmp_path / "cells.extxyz", ":")
    space = icet.ClusterSpace(bulk("W", "bcc", a=cells[0].info["a_A"]), [4.0, 3.5], ["Ta", "W"])
    vectors = np.array([space.get_cluster_vector(cell) for cell in cells])
    energies_eV = np.array([cell.get_potential_energy() / len(cell) for cell in cells])
    expansion = icet.ClusterExpansion(space, np.linalg.lstsq(vectors, energies_eV)[0])
    misfits_eV = energies_eV - [expansion.predict(cell) for cell in cells]
    assert misfits_eV.std() < 0.4 * np.std([cell.info["e_formation_eV_per_atom"] for cell in cells])
