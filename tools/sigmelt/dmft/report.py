"""How the commands that judge runs print their verdicts."""

from collections.abc import Sequence
from pathlib import Path

from libsigio import cli
from libsigio.errors import Exit
from libsigio.formats.jsonl import to_line
from libsigio.storage.files import open_output

from .verdicts import Assessed, mark_branches, overall, summary


def report(
    runs: Sequence[Assessed], output: str, plot: Path | None, named: list[Path] | None, tally: cli.Tally
) -> Exit:
    """Write one record per run and any plot, tell people on stderr, and return the exit code."""
    tally.stop_if_none_good()
    verdicts = [run.verdict for run in runs]
    branches = mark_branches(runs)
    for line in [*map(summary, verdicts), *branches]:
        cli.say(line)
    history = [cli.provenance(named)]
    with open_output(output) as stream:
        for verdict in verdicts:
            verdict.history = history
            stream.write(to_line(verdict))
    if plot:
        from .plot import plot_runs

        plot_runs(verdicts, plot)
    return tally.exit_code(overall(verdicts))
