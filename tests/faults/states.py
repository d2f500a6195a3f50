"""What a folder holds, and what must be true of it after a fault."""

import hashlib
import io
import zipfile
from pathlib import Path

import h5py
import numpy as np

_KEPT = ".sigmelt/replaced/"


class Broken(Exception):
    """An invariant does not hold."""


def require(condition, message):
    if not condition:
        raise Broken(message)


def snapshot(folder):
    """Return a digest of each file, by its name within `folder`."""
    paths = [path for path in folder.rglob("*") if not path.is_dir()]
    return {str(path.relative_to(folder)): _digest(path) for path in paths}


def _digest(path):
    """Containers are judged by their content, as they hold times and temporary names too."""
    if path.is_symlink():
        return str(path.readlink())
    content = path.read_bytes()
    parts = [content]
    try:
        if content.startswith(b"\x89HDF"):
            with h5py.File(io.BytesIO(content)) as file:
                file.visit((names := []).append)
                arrays = [np.asarray(file[n]) for n in names if isinstance(file[n], h5py.Dataset)]
                parts = [repr(names).encode(), *(a.tobytes() for a in arrays if not a.dtype.hasobject)]
        elif content.startswith(b"PK\3\4"):
            with zipfile.ZipFile(io.BytesIO(content)) as file:
                parts = sorted(file.read(name) for name in file.namelist() if name.endswith(".storage"))
    except Exception:  # a damaged one then differs from every whole one
        parts = [content]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def is_hidden(name):
    return any(part.startswith(".") for part in Path(name).parts)


def _is_result(name):
    return not is_hidden(name) and "checkpoint" not in name


def results(state):
    return {name: digest for name, digest in state.items() if _is_result(name)}


def differences(first, second):
    return sorted(name for name in first | second if first.get(name) != second.get(name))


def check_said(job):
    require("Traceback" not in job.said and "HDF5" not in job.said, f"a traceback: {job.said[-400:]}")


def check_interrupted(state, before, after):
    """Each result is as it was or whole, and nothing else looks like one."""
    for name in results(state | before):
        require(state.get(name) in (before.get(name), after.get(name)), f"{name} is neither old nor whole")
    endings = {Path(name).suffix for name in results(after)} - {""}
    for name in state.keys() - before.keys() - after.keys():
        # Unlike the shell, find, pathlib and rsync match hidden files too.
        looks_whole = Path(name).suffix in endings and _KEPT not in name
        require(not looks_whole, f"the leftover {name} matches *{Path(name).suffix}")
    _check_copies(state, before, after)


def check_all_or_nothing(state, before, after, folder):
    own = [
        {n: d for n, d in results(s).items() if n.startswith(f"{folder}/")} for s in (state, before, after)
    ]
    require(own[0] in own[1:] or f"{folder}/.sigmelt.pending" in state, f"{folder} is half changed, unmarked")


def _check_copies(state, before, after):
    for name, digest in state.items():
        folder, kept, rest = name.partition(_KEPT)
        if kept and name not in before:
            original = folder + rest.partition("/")[2]
            require(digest in (before.get(original), after.get(original)), f"the copy {name} is not whole")


def check_finished(state, after):
    """All is as an unbroken run leaves it, but for how the copies of replaced files are numbered."""
    ours, theirs = ({n: d for n, d in s.items() if _KEPT not in n} for s in (state, after))
    require(ours == theirs, f"it differs from an unbroken run in {differences(ours, theirs)}")
    lost = [name for name, digest in after.items() if digest not in state.values()]
    require(not lost, f"there is no copy like {lost}")
