"""Small synthetic solid_dmft runs, written with plain h5py and none of the code under test."""

import h5py
import numpy as np

MU_EV, DOUBLE_COUNTING_EV, DFT_ENERGY_EV, OCCUPANCY = 12.5, 2.0, -40.0, 1.0
MISMATCHES = (0.3, 0.1, 0.02, 0.004, 0.002, 0.001, 0.001, 0.001)

CONFIG = {
    "toml": """\
# Three orbitals
[general]
seedname = "model"
jobname = "out"
beta = {beta}  # 1/eV
n_iw = {n_iw}
U = 4.0
J = 0.6
h_int_type = "kanamori"
dc_type = 1
dc_dmft = true
n_iter_dmft = 8
{general}

[solver]
type = "hubbardI"
""",
    "ini": """\
# Three orbitals
[general]
seedname = model
jobname = out
solver_type = hubbardI
# 1/eV
beta = {beta}
n_iw = {n_iw}
U = 4.0
J = 0.6
h_int_type = kanamori
dc_type = 1
dc_dmft = True
n_iter_dmft = 8
{general}

[solver]
measure_G_l = False
""",
}


def sigma_eV(omega_eV, impurity=0, shift_eV=0.0):
    """Return the runs' self-energy, shape (n_frequencies, 3, 3): a constant and two poles, so causal."""
    z = 1j * np.asarray(omega_eV)[:, None, None]
    mixing = np.array([1.0, 0.0, 0.4])
    static = np.diag([2.1, 2.2, 2.3]) + (0.5 * impurity + shift_eV) * np.eye(3)
    return static + np.diag([1.0, 1.5, 2.0]) / (z + 1.0) + np.outer(mixing, mixing) / (z - 2.0)


def write_prepared(folder, *, config="toml", beta=10.0, n_iw=200, shells=(0,), general=""):
    """Write a config and the converter's model.h5. `general` is extra lines for that section.

    `shells` gives the impurity of each correlated atom. Orbitals 0 and 2 of each atom are coupled.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"dmft_config.{config}").write_text(
        CONFIG[config].format(beta=beta, n_iw=n_iw, general=general)
    )
    with h5py.File(folder / "model.h5", "w") as archive:
        put(archive.create_group("dft_input"), _dft_input(shells))
    return folder


def write_finished(
    folder,
    *,
    beta=10.0,
    n_iw=200,
    shells=(0,),
    blocks=((0, 1, 2),),
    mismatches=MISMATCHES,
    shift_eV=0.0,
    save_every=1,
    csc=True,
):
    """Write a prepared folder and its job's out/model.h5, and return the folder.

    `blocks` splits the three orbitals. Solve n has n_lat - n_imp = mismatches[n - 1], and its energy is
    DFT_ENERGY_EV (with `csc` only) + 1 + that mismatch. `shift_eV` is added to Σ and to mu.
    """
    write_prepared(folder, beta=beta, n_iw=n_iw, shells=shells)
    (folder / "out").mkdir()
    impurities, count = range(max(shells) + 1), len(mismatches)
    names = {f"{spin}_{n}": (spin, part) for spin in ("up", "down") for n, part in enumerate(blocks)}
    mapping = {repr((name, n)): repr((s, i)) for name, (s, part) in names.items() for n, i in enumerate(part)}
    omega_eV = (2 * np.arange(-n_iw, n_iw) + 1) * np.pi / beta
    mesh = {"Format": "MeshImFreq", "beta": beta, "size": 2 * n_iw, "positive_freq_only": 0, "statistic": "F"}

    def density(total):
        return [{name: np.eye(len(part)) * total / 6 + 0j for name, (_, part) in names.items()}] * len(
            impurities
        )

    def saved(mismatch):
        return {"dens_mat_pre": density(OCCUPANCY + mismatch), "dens_mat_post": density(OCCUPANCY)}

    last = saved(mismatches[-1]) | {
        "chemical_potential_post": MU_EV + shift_eV,
        "DC_pot": [{spin: np.eye(3) * (DOUBLE_COUNTING_EV + n) for spin in ("up", "down")} for n in shells],
    }
    for n in impurities:
        whole = sigma_eV(omega_eV, n, shift_eV)
        last[f"Sigma_freq_{n}"] = {"Format": "BlockGf", "block_names": list(names)} | {
            name: {"Format": "Gf", "data": whole[:, part][:, :, part], "mesh": mesh}
            for name, (_, part) in names.items()
        }
    dft_eV = DFT_ENERGY_EV if csc else 0.0
    observables = {
        "iteration": list(range(count + 1)),
        "mu": [MU_EV + shift_eV] * (count + 1),
        "E_dft": [dft_eV] * (count + 1),
        "E_corr_en": [0.0] + [1.0] * count,
        "E_tot": [dft_eV] + [dft_eV + 1 + mismatch for mismatch in mismatches],
    }
    general = {"beta": beta, "U": [4.0], "J": [0.6], "h_int_type": ["kanamori"], "dc": True, "dc_type": [1]}
    general |= {"magnetic": False, "n_iter_dmft": count, "set_rot": "none"}
    structure = {"Format": "BlockStructure", "solver_to_sumk": [mapping] * len(impurities)}
    degenerate = [[[f"up_{n}", f"down_{n}"] for n in range(len(blocks))]] * len(impurities)
    results = {f"it_{n}": saved(mismatches[n - 1]) for n in range(save_every, count + 1, save_every)}
    with h5py.File(folder / "out" / "model.h5", "w") as archive:
        put(
            archive,
            {
                "dft_input": _dft_input(shells),
                "DMFT_input": {
                    "general_params": general,
                    "block_structure": structure,
                    "deg_shells": degenerate,
                },
                "DMFT_results": results
                | {"iteration_count": count, "last_iter": last, "observables": observables},
            },
        )
    return folder


def put(group, members):
    """Write a dict into an HDF5 group as TRIQS would, replacing what is there. `Format` is an attribute."""
    for key, value in members.items():
        if key == "Format":
            group.attrs[key] = value
            continue
        if key in group:
            del group[key]
        if isinstance(value, list):
            put(group.create_group(key), {"Format": "List"} | {str(n): item for n, item in enumerate(value)})
        elif isinstance(value, dict):
            put(group.create_group(key), {"Format": "Dict"} | value)
        elif np.iscomplexobj(value):
            group[key] = np.stack([value.real, value.imag], axis=-1)
            group[key].attrs["__complex__"] = "1"
        else:
            group[key] = value


def _dft_input(shells, n_k=8):
    """A chain of atoms with three orbitals each and one electron per atom."""
    n = len(shells)
    levels_eV = np.array([[0.0, 0.0, 0.1], [0.0, 0.05, 0.0], [0.1, 0.0, 0.2]])
    bands_eV = np.cos(2 * np.pi * np.arange(n_k) / n_k)[:, None, None] * np.eye(3 * n)
    atoms = [{"atom": a, "sort": s, "l": 2, "dim": 3, "SO": 0, "irep": 0} for a, s in enumerate(shells)]
    kinds = range(max(shells) + 1)
    return {
        **dict.fromkeys(["SO", "SP", "symm_op", "k_dep_projection", "use_rotations", "charge_below"], 0),
        "energy_unit": 1.0,
        "density_required": float(n),
        "n_k": n_k,
        "bz_weights": np.full(n_k, 1 / n_k),
        "n_orbitals": np.full((n_k, 1), 3 * n),
        "hopping": (np.kron(np.eye(n), levels_eV) + bands_eV + 0j)[:, None],
        "proj_mat": np.tile(np.eye(3 * n, dtype=complex).reshape(n, 3, 3 * n), (n_k, 1, 1, 1, 1)),
        "n_shells": n,
        "shells": atoms,
        "n_corr_shells": n,
        "corr_shells": atoms,
        "n_inequiv_shells": len(kinds),
        "corr_to_inequiv": list(shells),
        "inequiv_to_corr": [shells.index(kind) for kind in kinds],
        "rot_mat": [np.eye(3, dtype=complex)] * n,
        "rot_mat_time_inv": [0] * n,
        "n_reps": [1 for _ in kinds],
        "dim_reps": [0 for _ in kinds],
        "T": [np.eye(5, dtype=complex) for _ in kinds],
    }
