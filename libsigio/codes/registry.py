"""Which outside program a path belongs to, and what each program's module provides."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from ..dmft.runs import GridSigma, History, Job, Labels, Target
from ..errors import InputError
from ..formats.sigma import Setup
from ..structure import Structure

# Asked in this order: DMFTwDFT shares file names with eDMFT and has the narrower test.
CODES = ("abinit", "dmftwdft", "edmft", "solid_dmft")


class Code(Protocol):
    """A path is a run folder or one of its files. What a code cannot give raises InputError."""

    def claims(self, path: Path) -> bool:
        """Say, cheaply, whether this is one of the program's folders or files."""

    def read_setup(self, path: Path) -> Setup:
        """Return the problem that a run, finished or not, is set to solve."""

    def read_sigma(self, path: Path) -> GridSigma:
        """Return a folder's final self-energy, or that of the named file."""

    def read_history(self, path: Path) -> History:
        """Return the solves in a folder or the named log; there may be none yet."""

    def read_labels(self, path: Path) -> Labels:
        """Return a finished run's energy and forces, in eV and Å."""

    def run_of(self, path: Path) -> Path | None:
        """Return the run whose final state this path holds, or None for a file that stands alone."""

    def read_target(self, folder: Path) -> Target:
        """Describe a prepared folder. One whose job has started is an error."""

    def open_job(self, folder: Path) -> Job:
        """Return the means to start, follow and stop the solver in `folder`."""


def load_code(name: str) -> Code:
    """Return the module of one of `CODES`, which is imported only now."""
    return cast(Code, import_module(f"{__package__}.{name}"))


def code_of(path: Path) -> tuple[str, Code]:
    """Return the name and module of the program that wrote, or will read, `path`."""
    if not path.exists():
        raise InputError(path, "no such file or folder", "Check the name")
    for name in CODES:
        if (code := load_code(name)).claims(path):
            return name, code
    raise InputError(
        path,
        "this is not a run, self-energy or log of ABINIT, eDMFT, DMFTwDFT or solid_dmft",
        "Name a run's folder, or one of those files",
    )


def read_like(path: Path | None) -> Setup | None:
    """Return the setup of the run or input that `--like` names, if it names one."""
    return code_of(path)[1].read_setup(path) if path else None


def template_target(template: Path, structure: Structure, folder: Path) -> Target:
    """Describe the run that `folder` will be, once it holds the input `template` with `structure` in it."""
    from . import abinit

    if not template.is_file() or code_of(template)[0] != "abinit":
        raise InputError(
            template, "a template must be an ABINIT input file", "Prepare other codes' folders yourself"
        )
    return abinit.template_target(template, structure, folder)


def read_dynamic_parts(path: Path) -> dict[str, GridSigma]:
    """Return the self-energies of a NumPy file by id. They have eDMFT's orbitals and no static part."""
    from .edmft import arrays

    return arrays.read_dynamic_parts(path)


def setup_of_frames() -> Setup:
    """Return the setup of frames that give EF alone, which is eDMFT's name for the chemical potential."""
    from .edmft.sigfile import bare_setup

    return bare_setup(None)


def default_orbitals(code: str) -> list[str]:
    """Return the usual order of a d shell's columns, for a file that comes without its column map."""
    return ["z^2", "x^2-y^2", "xz", "yz", "xy"] if code == "edmft" else []


def mu_follows_density(code: str) -> bool:
    """Say whether μ is on the DFT code's own scale, and so rises on compression."""
    return code in ("abinit", "edmft")
