"""A melting point at zero pressure by LAMMPS alone, as a check that shares no code with coex-run."""

import ase.io
import numpy as np

from commands import shell

STEP_PS = 0.004
SCRIPT = """units metal
read_data start.data
{force_field}
neighbor 1.0 bin
timestep {step_ps}
velocity all create $(2*{guess_K}) 1 mom yes
fix all all npt temp {guess_K} {guess_K} 0.1 aniso 0 0 1
run 1500
unfix all
group top id > {half}
fix top top npt temp {hot_K} {hot_K} 0.1 z 0 0 1 dilate top
run 1500
fix top top npt temp {guess_K} {guess_K} 0.1 z 0 0 1 dilate top
run 800
unfix top
velocity all zero linear
fix all all npt temp {guess_K} {guess_K} 0.1 aniso 0 0 1
run 800
unfix all
fix all all nph aniso 0 0 2
variable t equal temp
variable v equal vol/atoms
fix mean all ave/time 5 50 250 v_t v_v file temperatures
# A rough table heats the cell, which would hold it above its melting point. So each ps, take that out.
run 0
variable start equal $(etotal)
variable rest equal temp*(1+(v_start-etotal)/ke)
run {steps} post no every 250 "velocity all scale $(v_rest)"
"""


def _run(folder, rod, force_field, guess_K, hot_K, duration_ps):
    """Return the mean K and Å³ per atom of each ps at constant enthalpy. A long enough run is kept."""
    means = folder / "temperatures"
    if not (means.exists() and len(np.loadtxt(means, ndmin=2)) >= duration_ps):
        folder.mkdir(parents=True, exist_ok=True)
        ase.io.write(folder / "start.data", rod, "lammps-data", masses=True)
        sizes = {"half": len(rod) // 2, "steps": round((duration_ps + 1) / STEP_PS), "step_ps": STEP_PS}
        script = SCRIPT.format(force_field=force_field, guess_K=guess_K, hot_K=hot_K, **sizes)
        shell("OMP_NUM_THREADS=1 lmp -screen none", folder, stdin=script)
    return np.loadtxt(means)[:duration_ps, 1:]


def melting_point_K(folder, crystal, repeats, force_field, guess_K, hot_K, duration_ps):
    """Return the mean after the first fifth, its standard error from four blocks, and the mean Å³ per atom.

    The types are the elements in alphabetical order. A fifth should be two relaxation times or more. `hot_K`
    must melt one half, and not boil it.
    """
    rod = crystal.repeat((*repeats[:2], 1)).repeat((1, 1, repeats[2]))
    _, *blocks = np.array_split(_run(folder, rod, force_field, guess_K, hot_K, duration_ps), 5)
    means_K, volumes_A3 = np.transpose([block.mean(axis=0) for block in blocks])
    return means_K.mean(), means_K.std(ddof=1) / 2, volumes_A3.mean()
