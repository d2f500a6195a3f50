"""sig-view"""

from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit


def main(
    source: Annotated[str, typer.Argument(metavar="FILE", help="An archive or records; - is stdin.")] = "-",
    matsubara: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=200_000, help="Add the full Σ at the first N frequencies."),
    ] = None,
    output: cli.Output = "-",
    version: cli.Version = False,
) -> Exit:
    """Print the records of an archive as JSON Lines, with Σ on the Matsubara axis if asked."""
    from libsigio.formats.jsonl import to_line
    from libsigio.legendre import matsubara_fields
    from libsigio.records import read_sigmas
    from libsigio.storage.files import check_outputs, open_output

    check_outputs([output], [source])
    tally = cli.Tally()
    with open_output(output) as stream:
        for record in read_sigmas(source, tally.fail):
            if matsubara:
                record.extra = {**record.extra, "matsubara": matsubara_fields(record, matsubara)}
            stream.write(to_line(record))
            tally.good += 1
        tally.stop_if_none_good()
    return tally.exit_code()


def run() -> None:
    cli.run_command(main)
