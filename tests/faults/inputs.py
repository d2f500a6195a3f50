"""Tiny inputs for each family of commands. Each function fills one folder."""

import json
import shutil

import ase.io
import numpy as np

import soft_spheres
import solid_dmft_fixtures
import toy
from alloys import decorated, disturbed, with_emt
from commands import EXAMPLE
from crystals import rattled_fe, rattled_feo
from edmft_fixtures import iron, write_run
from in_process import shell
from training_fixtures import emt_frames, write_frames

SPHERES = f"--potential soft.eam.fs {soft_spheres.CRYSTAL} --pressure {soft_spheres.MELTING_GPA}"
SAMPLE = f"mlip-sample {SPHERES} --temperature {soft_spheres.MELTING_K}"
COEX = f"coex-run {SPHERES} --atoms 800 --workdir run"


def sigmas(folder):
    records = [toy.record(rattled_feo(k, 11 + k / 4), k) for k in range(16)]
    for name, part in {"a.h5": records[:10], "b.jsonl": records[10:13], "c.jsonl": records[13:]}.items():
        toy.save(folder / name, part)
    toy.save(folder / "new.extxyz", [record.structure for record in records[10:]])
    shell("sig-train a.h5 --network never -o a.model", folder)
    shell("sig-predict new.extxyz --model a.model -o guess.jsonl", folder)
    shell("cat b.jsonl c.jsonl > truth.jsonl", folder)


def edmft(folder):
    """The folder has an earlier start, on top of the user's own chemical potential."""
    structure = rattled_fe(0)
    write_run(folder / "run", finished=False, structure=toy.atoms_of(structure), beta=toy.BETA)
    (folder / "run/EF.dat").write_text("9.5\n")
    for name, U_eV, mu_eV in (("first", 5.0, 10.0), ("start", 5.0, 11.0), ("rival", 5.0, 12.0)):
        counted_eV = [mu_eV + 15] * 20
        record = toy.record(structure, U_eV=U_eV, mu_eV=mu_eV, double_counting_eV=counted_eV)
        toy.save(folder / f"{name}.jsonl", [record])
    shell("sig-init first.jsonl --into run --no-relax", folder)


def solid_dmft(folder):
    solid_dmft_fixtures.write_finished(folder / "done")
    solid_dmft_fixtures.write_prepared(folder / "run")
    shell("sig-encode done -o start.jsonl", folder)
    shutil.rmtree(folder / "done")


def abinit(folder):
    """`warm` has a start, and `begun` has done solves."""
    shutil.copy(EXAMPLE / "run.abi", folder)
    for name in ("Fe.xml", "O.xml"):
        (folder / name).write_text("made up\n")
    shell(f"cp -r {EXAMPLE}/done/feo-12.6 begun && gunzip begun/*.gz && cp *.xml begun", folder)
    shell("sig-encode begun -o start.jsonl", folder)
    shell(f"sig-encode {EXAMPLE}/done/feo-12.9 -o rival.jsonl", folder)
    shell("sig-init start.jsonl --template run.abi --into warm", folder)


def runs(folder):
    write_run(folder / "done", structure=iron(1, 12), forces=True)
    write_run(folder / "run", structure=iron(1, 12.1), finished=False, finish=30)


def alloys(folder):
    rng = np.random.default_rng(0)
    ideals = [decorated(rng, supercell=np.diag([1, 2, 4])) for _ in range(16)]
    for ideal, n_gold in zip(ideals, [0, 8, *[3, 4, 5] * 4, 2, 6], strict=True):
        ideal.symbols = ["Au" if place < n_gold else "Cu" for place in rng.permutation(8)]
    frames = [with_emt(disturbed(ideal, rng)) for ideal in ideals * 2]
    ase.io.write(folder / "frames.extxyz", frames)
    ase.io.write(folder / "few.extxyz", frames[2:6])
    shell("rhea-correct frames.extxyz --max-uncertainty 999 -o labels.jsonl", folder)


def copper(folder):
    frames = emt_frames(12, elements=("Cu",), repeats=(1, 1, 1))
    write_frames(folder / "frames.extxyz", frames)
    write_frames(folder / "few.extxyz", frames[:10])


def spheres(folder):
    soft_spheres.write(folder / "soft.eam.fs")
    soft_spheres.write(folder / "hard.eam.fs", 1.05)
    points = ({"pressure_GPa": p, "tm_K": 60 * p**0.8, "tm_error_K": 20} for p in (50, 100, 200, 400))
    (folder / "points.jsonl").write_text("".join(json.dumps(point) + "\n" for point in points))
    for phase in ("solid", "liquid"):
        shell(f"{SAMPLE} --phase {phase} -n 12 -o {phase}.extxyz", folder)


def coexistence(folder):
    """The slow first stages are in the checkpoint, so that a trial is cheap: one round of blocks."""
    soft_spheres.write(folder / "soft.eam.fs")
    shell(f"{COEX} --max-time 0.5", folder, ok=(1,))


def nothing(folder):
    pass
