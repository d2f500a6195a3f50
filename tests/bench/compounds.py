"""Melting points of compounds against LAMMPS alone, of `lammps:` force fields against published values, and
what has none. The potentials are those that come with the lammps wheel.
"""

from importlib.util import find_spec
from pathlib import Path

import ase.io
from ase.build import bulk

from bench.common import run_parts, table
from bench.lammps_coexistence import melting_point_K
from bench.melting import FOLDER, HEADER, compare, kelvin, melt

WHEEL = Path(find_spec("lammps").origin).parent / "share" / "lammps" / "potentials"
FUMI_TOSI = """pair_style born/coul/dsf 0.22 9
pair_coeff 1 1 0.2637 0.317 2.340 1.0486 -0.4993
pair_coeff 1 2 0.2110 0.317 2.755 6.9906 -8.6758
pair_coeff 2 2 0.1582 0.317 3.170 72.4022 -145.4272
set type 1 charge 1
set type 2 charge -1
"""


def cube(symbols, lattice, a_A):
    atoms = bulk("Cu", lattice, a=a_A, cubic=True)
    atoms.symbols = symbols
    return atoms


def options(name, potential, crystal):
    ase.io.write(FOLDER / f"{name}.cif", crystal)
    return f"--potential {WHEEL / potential} --lattice {name}.cif --pressure 0"


def beside_lammps(name, point, *arguments):
    tm_K, error_K, mixed_A3 = melting_point_K(FOLDER / f"lmp-{name}", *arguments)
    solid_A3, liquid_A3 = (point[f"{phase}_volume_A3_per_atom"] for phase in ("solid", "liquid"))
    solid = (liquid_A3 - mixed_A3) / (liquid_A3 - solid_A3)
    assert 0.2 < solid < 0.8, f"LAMMPS's cell has {mixed_A3:.1f} Å³/atom, which is not solid and liquid"
    row = [name, kelvin(point), point["n_atoms"], f"{tm_K:.1f} ± {error_K:.1f}", f"{solid:.0%}"]
    table(["", "coex-run", "atoms", "LAMMPS alone", "solid, by its volume"], [row])


def b2():
    table_file = WHEEL / "CoAl.eam.alloy"
    state = f"--potential {table_file} --element CoAl --lattice cesiumchloride --pressure 0"
    point, _ = melt("CoAl", f"{state} --atoms 2000 --error 14")
    commands = f"pair_style eam/alloy/opt\npair_coeff * * {table_file} Al Co"
    beside_lammps(
        "CoAl", point, bulk("CoAl", "cesiumchloride", a=2.93), (7, 7, 20), commands, 1650, 3300, 200
    )


def zincblende():
    commands = f"pair_style sw\npair_coeff * * {WHEEL}/CdTe.sw Cd Te\n"
    (FOLDER / "CdTe.in").write_text(commands)
    state = "--potential lammps:CdTe.in --element CdTe --lattice zincblende --pressure 0"
    point, _ = melt("CdTe", f"{state} --atoms 1000 --error 20")
    crystal = bulk("CdTe", "zincblende", a=6.55, cubic=True)
    beside_lammps("CdTe", point, crystal, (4, 4, 10), commands, 1330, 2000, 500)


def force_field(name, commands, more, published_K):
    (FOLDER / f"{name}.in").write_text(commands)
    table(HEADER, [compare(name, f"--potential lammps:{name}.in --pressure 0 {more}", published_K)])


def salt():
    """From a primitive cell. With Ewald sums, Anwar et al., J. Chem. Phys. 118, 728, have 1064 ± 14 K."""
    ase.io.write(FOLDER / "salt.cif", bulk("NaCl", "rocksalt", a=5.64))
    force_field("salt", FUMI_TOSI, "--elements Na,Cl --lattice salt.cif --atoms 1000 --error 16", 1064)


def silicon():
    """Broughton and Li, Phys. Rev. B 35, 9120, have 1691 ± 20 K."""
    force_field(
        "silicon",
        f"pair_style sw\npair_coeff * * {WHEEL}/Si.sw Si\n",
        "--element Si --lattice diamond --atoms 1000 --error 25",
        1691,
    )


def meam():
    """The aluminium of Lee, Shim and Baskes, Phys. Rev. B 68, 144112."""
    files = f"{WHEEL}/library_2nn.meam Mo Co Ni V Fe Al Cr {WHEEL}/MoCoNiVFeAlCr_2nn.meam Al"
    force_field(
        "meam",
        f"pair_style meam\npair_coeff * * {files}\n",
        "--element Al --lattice fcc --atoms 600 --error 18",
        937,
    )


def refusals():
    """Ordered files of what is no compound: two pairs of metals that mix, and a glass former."""
    cases = {
        "CuNi": ("CuNi.eam.alloy", cube("CuCuNiNi", "fcc", 3.6)),
        "CuTa": ("CuTa.eam.alloy", cube("CuTa", "bcc", 3.1)),
        "Cu3Zr": ("CuZr_mm.eam.fs", cube("ZrCu3", "fcc", 3.9)),
    }
    rows = []
    for name, case in cases.items():
        point, (cpu, _) = melt(name, f"{options(name, *case)} --atoms 1000", ok=(1,))
        rows.append([name, point["status"], point["reason"], f"{60 * cpu:.0f}"])
    table(["", "status", "reason", "CPU s"], rows)


PARTS = {part.__name__: part for part in (b2, zincblende, salt, silicon, meam, refusals)}

if __name__ == "__main__":
    run_parts(PARTS)
