"""CPU time to a melting point of ± 0.5%, by coex-run and by calphy, each on one core.

calphy is not among our dependencies: CALPHY_KERNEL names its program in another environment.
It is given the answer as its temperature, our latent heat as its slope, our time step, and small cells.
"""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import yaml

from bench.common import SHARED, measured, run_parts, table, workdir

FOLDER = workdir("calphy")
TABLE = SHARED / "potentials" / "Al1.eam.fs"
TM_K = 927
LATENT_EV = 0.112
WANTED_K = 0.005 * TM_K
# By the unit cells along an edge, calphy's repeats.
REPEATS = {5: 6, 6: 4, 8: 3}


def kept(name, command, folder=FOLDER):
    """Return the command's CPU seconds. It runs only once."""
    if not (path := folder / f"{name}.seconds").exists():
        path.write_text(str(measured(command, folder)[0]))
    return float(path.read_text())


def ours(seeds=6):
    """With the allowance for so small a cell, that statistical error makes ± 0.5%."""
    options = f"--potential {TABLE} --element Al --lattice fcc --pressure 0 --atoms 2200 --error 4.2"
    rows = []
    for seed in range(seeds):
        seconds = kept(f"ours-{seed}", f"coex-run {options} --seed {seed} --workdir ours-{seed}")
        point = json.loads((FOLDER / f"ours-{seed}" / "point.jsonl").read_text())
        rows.append([point["n_atoms"], f"{point['tm_K']:.1f} ± {point['tm_error_K']:.1f}", f"{seconds:.0f}"])
    table(["coex-run: atoms", "Tm, K", "CPU s"], rows)


def theirs():
    if not (kernel := os.environ.get("CALPHY_KERNEL")):
        print("Set CALPHY_KERNEL to the program calphy_kernel, to run calphy.")
        return
    table(["calphy: atoms", "Tm, K", "CPU s", "scaled to ± 0.5%"], [calphy(kernel, n) for n in REPEATS])


def calphy(kernel, cells):
    folder = workdir(f"calphy/{cells}")
    seconds = 0
    results = []
    for phase in ("solid", "liquid"):
        calculation = {
            **{"element": "Al", "mass": 26.98, "lattice": "fcc", "lattice_constant": 4.1},
            "repeat": [cells] * 3,
            **{"mode": "fe", "reference_phase": phase, "temperature": TM_K, "pressure": 0},
            **{"pair_style": "eam/fs/opt", "pair_coeff": f"* * {TABLE} Al", "queue": {"cores": 1}},
            **{"n_equilibration_steps": 500, "n_switching_steps": 2500, "n_iterations": REPEATS[cells]},
            "md": {"timestep": 0.004, "n_small_steps": 500, "barostat_damping": 1.0, "seed": 1},
            "tolerance": {"pressure": 100},
            "lammps_executable": str(Path(find_spec("lammps").origin).with_name("lmp")),
        }
        (folder / f"{phase}.yaml").write_text(yaml.dump({"calculations": [calculation]}))
        libraries = Path(find_spec("lammps").origin).parents[3]
        seconds += kept(phase, f"LD_LIBRARY_PATH={libraries} {kernel} -i {phase}.yaml -k 0", folder)
        (report,) = folder.glob(f"fe-*{phase}*/report.yaml")
        results.append(yaml.safe_load(report.read_text())["results"])
    solid, liquid = results
    tm_K = TM_K * (1 + (liquid["free_energy"] - solid["free_energy"]) / LATENT_EV)
    error_K = TM_K * np.hypot(solid["error"], liquid["error"]) / LATENT_EV
    scaled = seconds * (error_K / WANTED_K) ** 2
    return [4 * cells**3, f"{tm_K:.1f} ± {error_K:.1f}", f"{seconds:.0f}", f"{scaled:.0f}"]


if __name__ == "__main__":
    run_parts({"ours": ours, "theirs": theirs})
