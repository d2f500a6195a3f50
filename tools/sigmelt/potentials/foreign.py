"""A calculator that lives in another Python, for packages that cannot be installed beside ours."""

import json
import subprocess
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ase.calculators.calculator import CalculationFailed, Calculator, all_changes

from libsigio.cli import USER_ENVIRONMENT
from libsigio.errors import InputError

_SERVER = Path(__file__).resolve().with_name("foreign_server.py")


class ProcessEnded(InputError):
    """The other Python has died, so every later structure would fail too."""


class ForeignCalculator(Calculator):
    """Runs `module:factory` under the interpreter `python`, for as long as this object lives."""

    def __init__(self, python: str, spec: str) -> None:
        Calculator.__init__(self)
        self._where = f"{python}::{spec}"
        try:
            self._process = subprocess.Popen(
                [Path(python).expanduser(), _SERVER, spec],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=USER_ENVIRONMENT,
                text=True,
            )
        except OSError as error:
            remedy = "Give the path of the other environment's python before the ::"
            raise InputError(
                self._where, f"the interpreter cannot be run ({error.strerror})", remedy
            ) from None
        weakref.finalize(self, _stop, self._process)
        if "error" in (reply := self._ask(None)):
            cause = f"the calculator could not be made ({reply['error']})"
            raise InputError(self._where, cause, "Check that ASE and the module are installed in that Python")
        self.implemented_properties = reply["properties"]
        self.remote_classes = set(reply["classes"])
        self.remote_folders = reply["folders"]
        self.electronic_temperature_K = reply["electronic_temperature_K"]

    def calculate(
        self, atoms: Any = None, properties: Any = ("energy",), system_changes: Any = all_changes
    ) -> None:
        """Send the atoms to the other process, and fill `results` from its replies."""
        Calculator.calculate(self, atoms, properties, system_changes)
        cell: Any = self.atoms
        arrays = {"numbers": cell.numbers, "positions": cell.positions, "cell": cell.cell[:], "pbc": cell.pbc}
        for name in properties:
            reply = self._ask({"property": name, "atoms": {key: a.tolist() for key, a in arrays.items()}})
            if "error" in reply:
                raise CalculationFailed(reply["error"])
            self.results |= {key: np.array(value)[()] for key, value in reply.items()}

    def _ask(self, request: object) -> Any:
        if self._process.poll() is None and request is not None:
            print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := next(iter(self._process.stdout or ()), "")):
            cause = f"its process ended with status {self._process.wait()}"
            raise ProcessEnded(self._where, cause, "See its messages above, and run the command again")
        return json.loads(line)


def _stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    with suppress(OSError):
        process.communicate()
