"""The CPU time of the campaign example and of its scans, against cold runs to the same error.

Usage: python -m bench.campaign [scans] [rounds] [selection] [far]. Resumable by part; about a core-hour.
"""

import json

from bench.common import measured, run_parts, workdir
from commands import shell


def timed(name, command, folder):
    """Return the CPU seconds of a command and all that it starts. It runs only once."""
    path = folder / f"{name}.seconds"
    if not path.exists():
        path.write_text(json.dumps(measured(command, folder)[0]))
    return json.loads(path.read_text())
