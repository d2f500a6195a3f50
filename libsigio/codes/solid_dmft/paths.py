"""Which files are solid_dmft's, and where a run keeps its config, archive and tables."""

import re
from contextlib import suppress
from pathlib import Path

from ...errors import InputError
from ...storage.files import is_hdf5
from ..text import head_of
from .hdf import Group, open_archive
from .settings import Settings, read_config

START_FILE = "sigmelt_start.h5"
TABLE_HEADER = re.compile(r"\s*(?:#.*\n\s*)*it *\| *(mu|δμ) *\|")
TABLE_NAME = re.compile(r"(observables|conv)_imp\d+(_up|_down)?\.dat(\.(gz|bz2|xz|zst))?")


def claims(path: Path) -> bool:
    """Say whether this is a solid_dmft run folder, or a config file, table or archive of one."""
    if path.is_dir():
        return bool(_configs(path) or tables_in(path) or _archives(path, "*.h5") or _archives(path, "*/*.h5"))
    return is_config(path) or is_table(path) or _is_archive(path)


def run_of(path: Path) -> Path | None:
    """Return `path`, which stands for its run, or None for a table, which holds no final state."""
    return None if is_table(path) else path


def is_table(path: Path) -> bool:
    """Say whether the file begins as a table of observables or of convergence does."""
    return bool(TABLE_HEADER.match(_head(path)))


def is_config(path: Path) -> bool:
    """Say whether the file is a solid_dmft config, in TOML or INI."""
    head = _head(path)
    section = re.search(r"(?m)^[ \t]*\[general\]", head)
    return bool(section and re.search(r"(?m)^[ \t]*(seedname|h_int_type|n_iter_dmft)[ \t]*[=:]", head))


def tables_in(folder: Path) -> list[Path]:
    """Return the observables of all impurities and spins or, failing those, the convergence tables."""
    found = [file for file in sorted(folder.glob("*_imp*")) if TABLE_NAME.fullmatch(file.name)]
    return [file for file in found if file.name.startswith("observables")] or found


def find_config(path: Path) -> Path | None:
    """Return the config file that `path` is or holds, or None."""
    if not path.is_dir():
        return path if is_config(path) else None
    found = _configs(path)
    # solid_dmft itself looks for these names. After an upgrade both exist and the TOML is in use.
    for name in ("dmft_config.toml", "dmft_config.ini"):
        if path / name in found:
            return path / name
    return _only(path, found, "config files", "Rename the one to use to dmft_config.toml or dmft_config.ini")


def job_folder(config: Path, settings: Settings) -> Path:
    """Return the folder to which the job writes its results."""
    return config.parent if settings.csc else config.parent / settings.jobname


def job_archive(config: Path, settings: Settings) -> Path | None:
    """Return the archive that the job works in or, before it starts, the one that it will copy."""
    name = f"{settings.seedname}.h5"
    candidates = (job_folder(config, settings) / Path(name).name, config.parent / name)
    return next((file for file in candidates if file.is_file()), None)


def find_archive(path: Path) -> Path | None:
    """Return the HDF5 archive that `path` is or leads to, preferring one with results, or None."""
    if config := find_config(path):
        archive = job_archive(config, read_config(config))
        if archive or not path.is_dir():
            return archive
    if not path.is_dir():
        return None if is_table(path) else path
    own = _archives(path, "*.h5")
    found = _with_results(own) or _with_results(_archives(path, "*/*.h5")) or own
    return _only(path, found, "archives", "Name one of them")


def has_results(archive: Group) -> bool:
    """Say whether a job has saved an iteration in the archive."""
    return "DMFT_results/iteration_count" in archive or "DMFT_results/last_iter/Sigma_freq_0" in archive


def _head(path: Path) -> str:
    return head_of(path) if path.is_file() else ""


def _only(folder: Path, files: list[Path], kind: str, remedy: str) -> Path | None:
    if len(files) > 1:
        names = ", ".join(str(file.relative_to(folder)) for file in files[:3])
        raise InputError(folder, f"it holds {len(files)} solid_dmft {kind}, such as {names}", remedy)
    return files[0] if files else None


def _configs(folder: Path) -> list[Path]:
    return [file for name in ("*.toml", "*.ini") for file in sorted(folder.glob(name)) if is_config(file)]


def _archives(folder: Path, pattern: str) -> list[Path]:
    return [file for file in sorted(folder.glob(pattern)) if file.name != START_FILE and _is_archive(file)]


def _with_results(files: list[Path]) -> list[Path]:
    found = []
    for file in files:
        with open_archive(file) as archive:
            found += [file] * has_results(archive)
    return found


def _is_archive(path: Path) -> bool:
    if not is_hdf5(path):
        return False
    with suppress(InputError), open_archive(path) as archive:
        return "format" not in archive.attrs and ("dft_input" in archive or "DMFT_results" in archive)
    # Of these codes only solid_dmft writes .h5 files, and its reader can say that this one is damaged.
    return path.suffix == ".h5"
