"""sig-score"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit


def main(
    predicted: Annotated[
        str, typer.Argument(metavar="PREDICTED", help="Score these predicted or retrieved records.")
    ],
    reference: Annotated[
        str,
        typer.Argument(
            metavar="REFERENCE", help="Compare them with these finished runs. Either may be - for stdin."
        ),
    ],
    training: Annotated[
        Path | None,
        typer.Option(
            metavar="ARCHIVE",
            help="Take the mean of these records as the baseline.  [default: the model's training set]",
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="Draw the errors' distributions.")
    ] = None,
    output: cli.Output = "-",
) -> Exit:
    """Score starts against finished runs, beside the training mean, and audit their causality."""
    from libsigio.formats.jsonl import to_line
    from libsigio.records import read_sigmas
    from libsigio.storage.files import check_image_name, check_outputs, open_output
    from sigmelt.sig.audit import audit, summary_lines

    check_image_name(plot)
    check_outputs([output, plot], [predicted, reference, training])
    tally = cli.Tally()
    starts, truths = (list(read_sigmas(source, tally.fail)) for source in (predicted, reference))
    found = audit(starts, truths, list(read_sigmas(training)) if training else None, tally.fail)
    tally.good = len(found.structures)
    found.history = [cli.provenance()]
    tally.stop_if_none_good()
    if guesses := sum(truth.is_start for truth in truths):
        cli.say(f"{guesses} of the references are themselves starts, not the results of runs")
    cli.say("\n  ".join(summary_lines(found)))
    with open_output(output) as stream:
        stream.write(to_line(found))
    if plot:
        from sigmelt.sig.audit_plot import plot_audit

        plot_audit(found, plot)
    return tally.exit_code()


run = cli.entry_point(main)
