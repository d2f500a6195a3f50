"""The dynamic parts of many structures' self-energies in one NumPy file."""

from pathlib import Path

import numpy as np

from ...dmft.runs import GridSigma
from ...errors import InputError
from ...formats.tables import all_finite
from .sigfile import SigFile, bare_setup, check_grid

MAX_BYTES = 2**30


def read_dynamic_parts(path: Path) -> dict[str, GridSigma]:
    """Read `id`, `omega` and `sigma` (structure, site, orbital, frequency), in eV. Return them by id."""
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
            if sum(member.file_size for member in file.zip.infolist()) > MAX_BYTES:
                raise ValueError(f"its arrays take over {MAX_BYTES >> 30} GB, which is the limit")
            ids = file["id"].astype(str).tolist()
            omega_eV = file["omega"].astype(float, casting="same_kind")
            sigma_eV = file["sigma"]
        if sigma_eV.dtype.kind != "c" or sigma_eV.shape[:1] + sigma_eV.shape[-1:] != (
            len(ids),
            *omega_eV.shape,
        ):
            raise ValueError("sigma must be complex, with ids on its first axis and frequencies on its last")
        if len(set(ids)) < len(ids) or not (
            all_finite(sigma_eV) and all_finite(omega_eV) and (omega_eV > 0).all()
        ):
            raise ValueError("an id is repeated, a value is not finite, or a frequency is not positive")
    except Exception as error:  # the readers of ZIP and of NumPy's headers fail with any type
        raise InputError(
            path, f"it cannot be used ({error})", "Save id, omega and sigma with np.savez"
        ) from None
    check_grid(path, omega_eV)
    files = (
        SigFile(omega_eV, one.reshape(-1, len(omega_eV)).astype(complex), None, None) for one in sigma_eV
    )
    return {
        identity: GridSigma(bare_setup(file.beta_per_eV), omega_eV, file.sigma_eV)
        for identity, file in zip(ids, files, strict=True)
    }
