"""Reconstruction and retrieval, scored on published data in ../shared."""

import sys

import numpy as np

from bench.common import SHARED, table, workdir
from libsigio.archive import Archive, write_archive
from libsigio.frames import Frame
from libsigio.legendre import matsubara_eV, reconstruct
from sigmelt.sig.collection import entry_of
from sigmelt.sig.encoding.layout import Supplied
from sigmelt.sig.options import Method
from sigmelt.sig.retrieval import Query, Retriever
from sigmelt.sig.sources import Options, encode
from sigmelt.sig.transfer.donors import NoDonorError

EDMFT = SHARED / "edmft"
GAP_A3 = (10.8, 12.0)


def reconstruction():
    rows = []
    for source in [
        "edmft/Fe_5000K_md/structures.extxyz",
        "edmft/LaNiO2_500K",
        "edmft/dmftwdft_LaNiO3",
        "edmft/cuprate_cluster/sig.inp",
        "edmft/d_shell_beta100/Sig.average",
        "solid_dmft/SrVO3_hubbardI_old_mesh.h5",
        "abinit/feo_donor",
    ]:
        records = encode([SHARED / source])
        worst = max(records, key=lambda record: record.reconstruction_error)
        numbers = [f"{worst.reconstruction_error:.3%}", f"{worst.noise_level:.3%}"]
        rows.append([source, f"{worst.beta_per_eV:.3g}", len(worst.legendre_eV[0]), *numbers])
    table(["source", "β, 1/eV", "coefficients", "worst error", "noise"], rows)


def retrieved(donors, targets, query):
    """Yield (truth, start) for the targets that get one."""
    path = workdir("accuracy") / "donors.h5"
    write_archive(path, [entry_of(record) for record in donors])
    with Archive(path) as archive:
        retrieve = Retriever(archive, query)
        for record in targets:
            try:
                yield record, retrieve(Frame(record.structure, record.id, record.source))
            except NoDonorError:
                continue


def band_error(truth, start):
    omega_eV = matsubara_eV(truth.beta_per_eV, 10)
    ours, theirs = (reconstruct(r, omega_eV)[:20] - np.array(r.sigma_inf_eV)[:, None] for r in (start, truth))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def mu_error_eV(pairs):
    return f"{np.median([abs(truth.mu_eV - start.mu_eV) for truth, start in pairs]):.3f}"


def retrieval():
    options = Options(Supplied(beta_per_eV=2.32))
    md, rattled, others = (
        encode([EDMFT / f"Fe_5000K_{name}" / "structures.extxyz"], options)
        for name in ("md", "rattled", "fermi_only")
    )
    # Neighbouring frames are nearly one structure, so whole stretches of the trajectory are held out.
    md.sort(key=lambda record: int(record.id))
    stretches = np.split(np.arange(len(md)), 1 + np.flatnonzero(np.diff([int(r.id) for r in md]) > 2))
    folds = [([r for k, r in enumerate(md) if k not in out], [md[k] for k in out]) for out in stretches]
    inside = [r for r in rattled + others if GAP_A3[0] <= r.structure.volume_A3_per_atom <= GAP_A3[1]]
    outside = [r for r in rattled + others if r not in inside]
    queries = {"nearest, μ copied": Query(correct_mu=False)}
    queries |= {method.value: Query(method) for method in (Method.nearest, Method.weighted, Method.volume)}
    rows = []
    for name, query in queries.items():
        pairs = [pair for fold in folds for pair in retrieved(*fold, query)]
        gap = list(retrieved(outside, inside, query))
        sigma = f"{np.median([band_error(*pair) for pair in pairs]):.1%} ({len(pairs)})"
        rows.append([name, sigma, mu_error_eV(pairs), f"{mu_error_eV(gap)} ({len(gap)})"])
    table(["method", "MD: error of Σ (structures)", "MD: error of μ, eV", "gap: error of μ, eV"], rows)


if __name__ == "__main__":
    if not SHARED.is_dir():
        sys.exit("../shared/data is absent")
    reconstruction()
    retrieval()
