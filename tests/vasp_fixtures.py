"""Small outputs in VASP's layout, made from ASE's atoms."""

import numpy as np
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT

MINUS_TS_EV = -0.2


def rattled(seed, symbols="Cu3Au"):
    rng = np.random.default_rng(seed)
    atoms = bulk("Cu", cubic=True, a=3.75)
    atoms.symbols = symbols
    atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.02, (3, 3))), scale_atoms=True)
    atoms.rattle(0.08, rng=rng)
    atoms.calc = EMT()
    return atoms


def rows(pattern, *columns):
    return "".join(pattern % tuple(row) + "\n" for row in np.hstack(columns))


def outcar_header(types=(("Cu_pv", 3), ("Au", 1)), ismear=1, icharg=2, encut=400):
    potcars = "".join(f" POTCAR:    PAW_PBE {name} 06Sep2000\n" for name, _ in types)
    return (
        f" vasp.5.4.4 (build Jan 01 2020) complex\n{potcars}{potcars}"
        f"   ions per type = {' '.join(str(count) for _, count in types)}\n"
        f"   ICHARG = {icharg}    charge\n   ENCUT  =  {encut:.1f} eV\n   NELM   =     10;   NELMIN=  2\n"
        f"   ISMEAR = {ismear};   SIGMA  =   0.26  broadening\n   LCOMPAT= F    compatible to vasp.4.4\n"
    )


def outcar_step(atoms, iterations=5, verdict="because EDIFF is reached", learned=False, extra=""):
    """The free energy is the atoms' energy."""
    ml = "ML " * learned
    energy_eV = atoms.get_potential_energy()
    kbar = -atoms.get_stress()[[0, 1, 2, 5, 3, 4]] / units.bar / 1000
    loop = "".join(f"----- Iteration      1({n + 1:4})  -----\n" for n in range(iterations))
    return (
        ("" if learned else f"{loop}----- aborting loop {verdict} -----\n{extra}")
        + rows("  in kB" + "%12.5f" * 6, [kbar])
        + "      direct lattice vectors                 reciprocal lattice vectors\n"
        + rows("   " + "%13.9f" * 6, atoms.cell, atoms.cell.reciprocal())
        + f"\n POSITION        TOTAL-FORCE (eV/Angst){' (ML)' * learned}\n {'-' * 80}\n"
        + rows("%13.5f" * 3 + "%14.6f" * 3, atoms.positions, atoms.get_forces())
        + f" {'-' * 80}\n  free  energy {ml}  TOTEN  = {energy_eV:18.8f} eV\n\n"
        + f"  {ml}energy  without entropy= {energy_eV - MINUS_TS_EV:18.8f}"
        + f"  {ml}energy(sigma->0) = {energy_eV - MINUS_TS_EV / 2:18.8f}\n"
    )


def outcar(steps, **header):
    return outcar_header(**header) + "".join(map(outcar_step, steps)) + " General timing and accounting\n"


def vasprun(steps, iterations=3, pstress_kbar=0.0):
    """As in VASP 5, a step's own energies are misnamed, and its free energy includes PV."""

    def array(name, values):
        return f'<varray name="{name}" >\n{rows("<v> %16.8f %16.8f %16.8f </v>", values)}</varray>\n'

    def energies(*values):
        named = zip(("e_fr_energy", "e_wo_entrp", "e_0_energy"), values, strict=True)
        return (
            "<energy>"
            + "".join(f'<i name="{name}"> {value:.8f} </i>\n' for name, value in named)
            + "</energy>\n"
        )

    names = "".join(f"<rc><c>{symbol:2}</c><c>1</c></rc>\n" for symbol in steps[0].symbols)
    text = (
        '<?xml version="1.0"?>\n<modeling>\n<parameters>\n<i name="ENMAX"> 400.0</i>\n'
        f'<i type="int" name="NELM"> 10</i>\n<i name="PSTRESS"> {pstress_kbar}</i>\n<i name="NELM"> 1</i>\n'
        f'</parameters>\n<atominfo><array name="atoms" >\n<set>{names}</set></array>\n'
        "<array><set><rc><c>3</c><c>  PAW_PBE Cu 06Sep2000</c></rc></set></array></atominfo>\n"
    )
    for atoms in steps:
        free_eV = atoms.get_potential_energy()
        enthalpy_eV = free_eV + pstress_kbar * 1000 * units.bar * atoms.get_volume()
        scf = f"<scstep>{energies(free_eV, free_eV - MINUS_TS_EV, free_eV - MINUS_TS_EV / 2)}</scstep>\n"
        text += (
            f"<calculation>\n{scf * iterations}<structure>{array('basis', atoms.cell)}"
            f"{array('positions', atoms.get_scaled_positions(wrap=False))}</structure>\n"
            f"{array('forces', atoms.get_forces())}"
            f"{array('stress', -atoms.get_stress(voigt=False) / units.bar / 1000)}"
            f"{energies(enthalpy_eV, 7.0, 0.1)}</calculation>\n"
        )
    return text + "</modeling>\n"
