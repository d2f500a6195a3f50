"""A stand-in for eDMFT's run_dmft.py: the same loop and files, with a toy in place of the physics.

Run it in a folder from `edmft_fixtures.write_run`: `python fake_edmft.py [SECONDS_PER_STEP | paced]`.
Each solve leaves 30% of the distance to `exact_sigma_eV`, which depends on the volume per atom.

A paced job takes no time and waits for others, so that it cannot outrun them on a busy machine. After a
solve it waits while its folder has a file named `hold`, and once it has converged, until it is asked to stop.
"""

import ast
import shutil
import sys
import time
from pathlib import Path

import numpy as np

DEFAULTS = {"finish": 50, "max_dmft_iterations": 1, "max_lda_iterations": 1, "recomputeEF": 1}
BOHR_A = 0.529177210903
# Three solves in a row with |n_imp - n_lat| below this meet dmft-run's default rule.
TOLERANCE = 0.05
# Only a failing test waits this long, and its job should not be left behind.
PATIENCE_S = 600


def exact_sigma_eV(omega_eV, n_components, volume_A3_per_atom):
    """Return the full self-energy that a run converges to, shape (n_components, n_frequencies)."""
    k, z = np.arange(n_components)[:, None], 1j * omega_eV
    weight = (4 + 0.1 * k) * volume_A3_per_atom / 12
    return 26 + 0.02 * k + 0.05 * volume_A3_per_atom + weight * (0.6 / (z - 3) + 0.4 / (z + 2))


def exact_mu_eV(volume_A3_per_atom):
    return 20 - 0.5 * volume_A3_per_atom


def write_sig_inp(path, omega_eV, sigma_eV, counted_eV):
    static_eV = sigma_eV[:, -1].real
    dynamic_eV = np.ascontiguousarray((sigma_eV - static_eV[:, None]).T)
    header = f"s_oo= {static_eV.tolist()}\nEdc= {list(map(float, counted_eV))}"
    np.savetxt(path, np.column_stack([omega_eV, dynamic_eV.view(float)]), header=header)


def read_sig_inp(path):
    static_eV, counted_eV = (
        ast.literal_eval(x.split("=")[1].strip()) for x in path.read_text().split("\n")[:2]
    )
    table = np.loadtxt(path)
    return table[:, 0], (table[:, 1::2] + 1j * table[:, 2::2] + static_eV).T, counted_eV


def append(path, text):
    with path.open("a") as stream:
        stream.write(text)


def waiting(condition, what):
    """Yield 1, 2, ... at intervals, until `condition` holds."""
    deadline, count = time.monotonic() + PATIENCE_S, 0
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)
        yield (count := count + 1)


def run(folder, pause=lambda: None, paced=False):
    """Run one job. `pause` is called wherever the real one would spend time."""
    struct = next(folder.glob("*.struct"))
    lines = struct.read_text().split("\n")
    n_atoms, cell = int(lines[1][27:30]), [float(lines[3][i : i + 10]) for i in range(0, 60, 10)]
    cosines = np.cos(np.radians(cell[3:]))
    volume = np.prod(cell[:3]) * BOHR_A**3 * (1 - cosines @ cosines + 2 * cosines.prod()) ** 0.5 / n_atoms
    n_impurities = int(struct.with_suffix(".indmfi").read_text().split()[0])
    complete = struct.with_suffix(".in2").read_text().startswith("FOR")
    log, scf, sig_inp = folder / "info.iterate", struct.with_suffix(".scf"), folder / "sig.inp"
    settings = dict(DEFAULTS)

    def refresh():  # a name that has left the file keeps its last value
        exec((folder / "params.dat").read_text(), {}, settings)

    def log_row(step, values):
        append(log, f"{row:3} {cycle:3}.{step:4} " + "".join(f"{v:12.6f} " for v in values) + "\n")

    def asked_to_stop():
        refresh()
        return settings["finish"] <= cycle + 1

    scf.unlink(missing_ok=True)
    struct.with_suffix(".dayfile").write_text("Calculating\n")
    refresh()
    heading = "n_latt        n_imp      Eimp[0]     Eimp[-1] "
    append(
        log,
        "  #   #.   #           mu  Vdc  Etot  Ftot+T*Simp  Ftot+T*Simp  " + heading * n_impurities + "\n",
    )
    shutil.copy2(sig_inp, folder / "sig.inp.0")
    if settings["finish"] <= 1:
        sys.exit("the first DFT step was skipped, so there are no eigenvectors")
    pause()
    omega_eV, sigma_eV, counted_eV = read_sig_inp(sig_inp)
    exact_eV = exact_sigma_eV(omega_eV, len(sigma_eV), volume)
    cycle = row = passes = 0
    while cycle < settings["finish"]:
        if settings.get("GoodGuess"):
            settings["max_dmft_iterations"] = {0: 0, 1: 2}.get(cycle, 1)
        occupancies = []
        while len(occupancies) < settings["max_dmft_iterations"]:
            refresh()
            append(struct.with_suffix(".dayfile"), ">impurity\n")
            pause()
            occupancies.append(6.5 + 0.5 * abs(sigma_eV - exact_eV)[:, 0].max())
            sigma_eV = exact_eV + 0.3 * (sigma_eV - exact_eV)
            write_sig_inp(sig_inp, omega_eV, sigma_eV, counted_eV)
            shutil.copy2(sig_inp, folder / f"sig.inp.{cycle + 1}.{len(occupancies)}")
        distance = abs(sigma_eV - exact_eV)[:, 0].max()
        mu_eV, energy_Ry = (
            exact_mu_eV(volume) + 0.3 * distance,
            -2500 * n_atoms - volume / 100 + distance**2 / 50,
        )
        for step in range(min(settings["max_lda_iterations"], 3)):
            if step % 2:
                refresh()
            if settings["recomputeEF"]:
                (folder / "EF.dat").write_text(f"{mu_eV:25.16f}\n")
            text = f":ITE{row:03}:\n:ENE  : ********** TOTAL ENERGY IN Ry = {energy_Ry:21.8f}\n"
            for atom in range(1, n_atoms + 1):
                force = f"{2 * atom - n_atoms - 1:15.3f}{0:15.3f}{0:15.3f}"
                text += f":FCA{atom:03}:{atom:4}.ATOM {force} {'total' if complete else 'partial'} forces\n"
            append(scf, text)
            values = [mu_eV, counted_eV[0], energy_Ry, energy_Ry - 0.01, energy_Ry - 0.02]
            values += [6.5, np.mean(occupancies or [0]), -0.2, -0.8] * n_impurities
            log_row(step, values)
            row += 1
            pause()
        if paced and occupancies:
            for _ in waiting(lambda: not (folder / "hold").exists(), "the end of the hold"):
                pass
            passes = passes + 1 if np.mean(occupancies) - 6.5 < TOLERANCE else 0
            if passes >= 3:
                # dmft-run acts when the log changes, and its first look may have come after all these rows.
                for extra in waiting(asked_to_stop, "a request to stop"):
                    log_row(step + extra, [mu_eV + 1e-6 * extra, *values[1:]])
                    row += 1
        cycle += 1


if __name__ == "__main__":
    if sys.argv[1:] == ["paced"]:
        run(Path.cwd(), paced=True)
    else:
        step_s = float(sys.argv[1]) if sys.argv[1:] else 0.05
        run(Path.cwd(), lambda: time.sleep(step_s))
