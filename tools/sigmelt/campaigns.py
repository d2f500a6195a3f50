"""Copying an example campaign out of the package."""

import sys
from pathlib import Path

from libsigio.errors import InputError
from libsigio.storage.changes import replace_keeping
from libsigio.storage.files import read_bytes

EXAMPLES = Path(__file__).parent / "examples"


def write_example(name: str, folder: Path) -> list[str]:
    """Write the campaign into `folder`, and return notes for the user. No changed file is replaced."""
    source = EXAMPLES / name
    # pip compiles the examples' scripts when it installs them.
    paths = [path for path in source.rglob("*") if path.is_file() and path.parent.name != "__pycache__"]
    files = {str(path.relative_to(source)): path.read_bytes() for path in paths}
    notes = [f"wrote {folder}; run it with: make -C {folder}"]
    if name in ("warmstart", "campaign"):
        setups = _paw_files()
        files |= {path: text for path, text in setups.items() if (source / path).parent.is_dir()}
        if not setups:
            notes.append("ABINIT needs PAW files: pip install gpaw-data, then write the example again")
    for relative, content in files.items():
        if (folder / relative).exists() and (folder / relative).read_bytes() != content:
            raise InputError(folder / relative, "it exists with other content", "Choose a new folder")
    # So that `make` finds this installation without its being on PATH.
    files["tools.mk"] = f"TOOLS := {Path(sys.executable).parent}\n".replace("$", "$$").encode()
    folder.mkdir(parents=True, exist_ok=True)
    replace_keeping(folder, files)
    return notes


def _paw_files() -> dict[str, bytes]:
    try:
        import gpaw_data
    except ImportError:
        return {}
    setups = {f"{e}.xml": read_bytes(Path(gpaw_data.datapath()) / f"{e}.LDA.gz") for e in ("Fe", "Ni", "O")}
    # A template finds them in its own folder.
    return {f"corpus/{name}": content for name, content in setups.items()} | {
        n: setups[n] for n in ("Fe.xml", "O.xml")
    }
