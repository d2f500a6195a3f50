"""CPU time of mlip-collect on trees of run folders, beside dpdata and ASE.

Each folder holds a real output with one step, whose structure and labels are replaced by those of a rattled
cell of aluminium under an EAM. The peers only read. mlip-collect also checks the frames and writes them.
"""

import re
import shutil
import sys

import numpy as np
from ase.build import bulk

from bench.common import SHARED, measured, run_parts, table, workdir
from libsigio.storage.files import read_text
from libsigio.units import BOHR_A, GPA_EV_PER_A3, RYDBERG_EV
from sigmelt.potentials.loading import load_potential

OURS = "from libsigio.labelled import read_labelled; list(read_labelled('runs'))"
READ = {
    "dpdata": "import dpdata; read = lambda name: dpdata.LabeledSystem(name, fmt={dpdata!r})",
    "ASE": "import ase.io; read = lambda name: ase.io.read(name, ':', {ase!r})",
}


def rows(pattern, *columns):
    return "".join(pattern % tuple(row) for row in np.hstack(columns))


def replaced(text, changes):
    for pattern, new in changes.items():
        text, count = re.subn(pattern, lambda found, new=new: found[1] + new, text)
        assert count, pattern
    return text


def outcar(text, atoms):
    kbar = -10 * atoms.get_stress()[[0, 1, 2, 5, 3, 4]] / GPA_EV_PER_A3
    cell = rows("   " + "%13.9f" * 6 + "\n", atoms.cell, atoms.cell.reciprocal())
    sites = rows("%13.5f" * 3 + "   " + "%14.6f" * 3 + "\n", atoms.positions, atoms.get_forces())
    changes = {
        r"(PAW_PBE )(?:Ti|O) ": "Al ",
        r"(direct lattice vectors.*\n)(?:.*\n){3}": cell,
        r"(POSITION  .*\n.*\n)(?:.*\n){8}": sites,
        r"(  in kB).*": rows("%12.5f" * 6, [kbar]),
        r"( )-57\.4\d{7}": f"{atoms.get_potential_energy():.8f}",
    }
    return replaced(text, changes)


def vasprun(text, atoms):
    arrays = {
        "basis": atoms.cell,
        "positions": atoms.get_scaled_positions(wrap=False),
        "forces": atoms.get_forces(),
        "stress": -10 * atoms.get_stress(voigt=False) / GPA_EV_PER_A3,
    }
    changes = {
        rf'(<varray name="{name}" >\n)(?: *<v>.*\n)+': rows("<v> %16.8f %16.8f %16.8f </v>\n", values)
        for name, values in arrays.items()
    }
    return replaced(
        text, changes | {r"(<c>)Ge": "Al", r"( )-33\.368\d+": f"{atoms.get_potential_energy():.8f}"}
    )


def espresso(text, atoms):
    alat_A = 7.634494 * BOHR_A
    numbers = np.arange(1, 5)[:, None]
    stress = -atoms.get_stress(voigt=False)
    changes = {
        r"(crystal axes.*\n)(?:.*\n){3}": rows(
            "  a(%d) = ( %10.6f %10.6f %10.6f )\n", numbers[:3], atoms.cell / alat_A
        ),
        r"(positions \(alat units\)\n)(?:.*\n){4}": rows(
            "  %d  Al  tau(   %d) = ( %11.7f %11.7f %11.7f  )\n", numbers, numbers, atoms.positions / alat_A
        ),
        r"(Ry/au\):\n\n)(?:.*\n){4}": rows(
            "     atom %4d type  1   force = %14.8f%14.8f%14.8f\n",
            numbers,
            atoms.get_forces() * BOHR_A / RYDBERG_EV,
        ),
        r"(total   stress.*\n)(?:.*\n){3}": rows(
            "%13.8f" * 3 + "%12.2f" * 3 + "\n", stress * BOHR_A**3 / RYDBERG_EV, 10 * stress / GPA_EV_PER_A3
        ),
        r"( )-21\.76175741": f"{atoms.get_potential_energy() / RYDBERG_EV:.8f}",
    }
    return replaced(text, changes)


# The template, what fills it, its cubic cells, and the peers' names for its format.
KINDS = {
    "OUTCAR": ("OUTCAR.Ti-O-Ti.gz", outcar, 2, {"dpdata": "vasp/outcar", "ase": "vasp-out"}),
    "vasprun.xml": ("vasprun.Ge.vdw.xml.gz", vasprun, 2, {"dpdata": "vasp/xml", "ase": "vasp-xml"}),
    "pw.out": ("Al.out.gz", espresso, 1, {"ase": "espresso-out"}),
}


def tree(name, count):
    template, fill, n_cells, _ = KINDS[name]
    text = read_text(SHARED / "dft" / template)
    potential = load_potential(str(SHARED / "potentials" / "Al1.eam.fs"))
    rng = np.random.default_rng(0)
    shutil.rmtree(workdir("collect"))
    root = workdir("collect")
    for number in range(count):
        atoms = bulk("Al", a=4.04 * rng.uniform(0.97, 1.03), cubic=True).repeat((n_cells, 1, 1))
        atoms.rattle(0.08, rng=rng)
        atoms.calc = potential
        (folder := root / "runs" / f"{number // 100}" / f"{number}").mkdir(parents=True)
        (folder / name).write_text(fill(text, atoms))
        for other in ("pw.in",) if name == "pw.out" else ("INCAR", "KPOINTS", "POTCAR", "OSZICAR", "DOSCAR"):
            (folder / other).write_text("\n")
        (folder / "slurm-1.out").write_text("running on 12 total cores\n" * 50)
    return root


def seconds(command, root, repeats=3):
    return min(measured(command, root)[0] for _ in range(repeats))


def ours(root, count):
    found = seconds("mlip-collect runs -o frames.extxyz", root)
    assert read_text(root / "frames.extxyz").count("Lattice") >= 0.998 * count
    return found


def peers():
    results = []
    for name, (*_, formats) in KINDS.items():
        root = tree(name, 1000)
        times = {
            "mlip-collect": ours(root, 1000),
            "its reader": seconds(f'{sys.executable} -c "{OURS}"', root),
        }
        for peer, start in READ.items():
            if peer.lower() in formats:
                script = (
                    f"{start.format(**formats)}; import glob; list(map(read, glob.glob('runs/*/*/{name}')))"
                )
                times[peer] = seconds(f'{sys.executable} -W ignore -c "{script}"', root)
        ratio = min(times[peer] for peer in READ if peer in times) / times["mlip-collect"]
        cells = [
            f"{times[tool]:.2f}" if tool in times else "" for tool in ("mlip-collect", "its reader", *READ)
        ]
        results.append([name, *cells, f"{ratio:.1f}"])
    table(["1,000 folders, CPU s", "mlip-collect", "its reader", *READ, "best peer / mlip-collect"], results)


def growth():
    results = []
    for count in (1000, 10_000):
        found = ours(root := tree("OUTCAR", count), count)
        results.append([count, f"{found:.2f}", f"{1000 * found / count:.2f}"])
    shutil.rmtree(root)
    table(["folders", "CPU s", "ms per folder"], results)


if __name__ == "__main__":
    run_parts({"peers": peers, "growth": growth})
