"""sig-view"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError

# Each has a row of the plot, and a table on stderr.
_MOST_SHOWN = 6


def main(
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="Read this archive or these records. - is stdin.")
    ] = "-",
    matsubara: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=200_000, help="Add the full Σ at the first N frequencies."),
    ] = None,
    with_quasiparticles: Annotated[
        bool,
        typer.Option(
            "--quasiparticles",
            help="Add each orbital's quasiparticle weight and scattering rate, with errors.",
        ),
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help=f"Draw Σ of the first {_MOST_SHOWN} records.")
    ] = None,
    output: cli.Output = "-",
) -> Exit:
    """Print the records of an archive as JSON Lines, with Σ, its quasiparticles or its plot if asked."""
    from libsigio.formats.jsonl import to_line
    from libsigio.legendre import matsubara_fields
    from libsigio.records import read_sigmas
    from libsigio.storage.files import check_image_name, check_outputs, open_output
    from sigmelt.sig.quasiparticles import quasiparticles, summary_lines

    check_image_name(plot)
    check_outputs([output, plot], [source])
    tally = cli.Tally()
    shown = []
    n_with_sigma = 0
    n_withheld = 0
    with open_output(output) as stream:
        for record in read_sigmas(source, tally.fail):
            n_with_sigma += bool(record.legendre_eV)
            if show := bool(record.legendre_eV) and n_with_sigma <= _MOST_SHOWN:
                shown.append(record)
            if matsubara:
                record.extra = {**record.extra, "matsubara": matsubara_fields(record, matsubara)}
            if with_quasiparticles:
                entries = quasiparticles(record)
                record.extra = {**record.extra, "quasiparticles": entries}
                n_withheld += sum(entry.weight is None for entry in entries or [])
                if show and entries:
                    cli.say("\n  ".join(summary_lines(record, entries)))
            stream.write(to_line(record))
            tally.good += 1
        tally.stop_if_none_good()
    if (plot or with_quasiparticles) and n_with_sigma > len(shown):
        cli.say(f"the first {len(shown)} of {n_with_sigma} self-energies are shown; the output has them all")
    if plot:
        from sigmelt.sig.sigma_plot import plot_sigmas

        if not shown:
            raise InputError(source, "no record has a self-energy to draw", "Leave out --plot")
        plot_sigmas(shown, plot, matsubara)
    return tally.exit_code(Exit.NO if n_withheld else Exit.DONE)


run = cli.entry_point(main)
