"""Serve an ASE calculator on stdin and stdout, one JSON line each way per structure.

Another Python runs this file as a script, so it imports nothing of ours and needs only ASE.
"""

import json
import os
import runpy
import sys
from contextlib import redirect_stdout
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any


def make_calculator(spec: str) -> Any:
    """Return the calculator that `module:factory` or `file.py:factory` makes.

    A module is looked for in the current folder last.
    """
    module, _, factory = spec.rpartition(":")
    first, *attributes = factory.split(".")
    if "" not in sys.path:
        sys.path.append("")
    with redirect_stdout(sys.stderr):
        names = runpy.run_path(module) if module.endswith(".py") else None
        start = getattr(import_module(module), first) if names is None else names[first]
        calculator = reduce(getattr, attributes, start)()
    if not hasattr(calculator, "get_potential_energy"):
        raise TypeError(f"{factory}() returned {type(calculator).__name__}, which is no ASE calculator")
    return calculator


def parts_of(calculator: Any) -> "list[Any]":
    """Return the calculator and all that it wraps, as ASE's sums, DFTD3 and finite differences do."""
    inner = [getattr(calculator, name, None) for name in ("dft", "calc")]
    inner += getattr(getattr(calculator, "mixer", None), "calcs", [])
    return [calculator, *(p for one in inner if hasattr(one, "get_property") for p in parts_of(one))]


def class_names(calculator: Any) -> "set[str]":
    """Return the names of its class and bases. Importing ASE's classes would slow every command."""
    return {kind.__name__ for kind in type(calculator).__mro__}


def shared_folder(calculator: Any) -> "str | None":
    """Return the folder of a calculator that works through files."""
    if class_names(calculator) & {"Castep", "FileIOCalculator", "GenericFileIOCalculator", "Vasp"}:
        return str(Path(getattr(calculator, "_directory", None) or calculator.directory).absolute())
    return None


def check_converged(calculator: Any) -> None:
    """Raise RuntimeError if VASP's SCF did not converge: ASE returns the numbers of such a run."""
    if any("Vasp" in class_names(part) and not part.converged for part in parts_of(calculator)):
        raise RuntimeError("VASP's SCF did not reach EDIFF")


def _results(calculator: Any, request: Any) -> Any:
    import numpy as np
    from ase import Atoms

    atoms = Atoms(**request["atoms"])
    calculator.get_property(request["property"], atoms)
    check_converged(calculator)
    # All that came for free goes back too, which saves the caller a second request.
    known = {name: calculator.results.get(name) for name in ("energy", "free_energy", "forces", "stress")}
    return {name: np.asarray(value, float).tolist() for name, value in known.items() if value is not None}


def _serve(spec: str) -> None:
    # Compiled code prints too, so the descriptor itself is moved aside.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]  # noqa: PTH120

    def refuse(error: Exception) -> None:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=replies)

    try:
        calculator = make_calculator(spec)
    except Exception as error:
        return refuse(error)
    traits = {
        "properties": list(calculator.implemented_properties),
        "classes": sorted(name for part in parts_of(calculator) for name in class_names(part)),
        "folders": list(filter(None, map(shared_folder, parts_of(calculator)))),
        "electronic_temperature_K": float(getattr(calculator, "electronic_temperature_K", None) or 0),
    }
    print(json.dumps(traits), file=replies)
    for line in sys.stdin:
        try:
            print(json.dumps(_results(calculator, json.loads(line))), file=replies)
        except Exception as error:
            refuse(error)


if __name__ == "__main__":
    _serve(sys.argv[1])
