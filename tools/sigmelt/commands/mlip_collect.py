"""mlip-collect"""

from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit
from libsigio.reading.frame_options import LabelKeys, reads_frames
from sigmelt.screening.options import Screen


@reads_frames
def main(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE", help="Read DFT outputs, trees of run folders, or data sets. - is stdin."
        ),
    ] = None,
    screen: Screen = True,
    keys: LabelKeys = LabelKeys(),
    output: cli.Output = "-",
) -> Exit:
    """Gather the frames of DFT runs and data sets, and print them as checked extended XYZ.

    Each frame that is set aside is named with its cause.
    """
    from libsigio.formats.frame_sets import open_frames
    from libsigio.reading.frame_files import sources_at_risk
    from libsigio.storage.files import check_outputs
    from sigmelt.mlip.collection import formatted, gather

    check_outputs([output], sources_at_risk(sources or [], output))
    tally = cli.Tally()
    frames, is_whole = gather(sources or ["-"], keys, tally)
    tally.stop_if_none_good()
    if screen:
        from sigmelt.screening.screen import screened

        frames = screened(frames, cli.say, by_source=True)
    with open_frames(output) as writer:
        writer.is_whole = is_whole
        writer.write(formatted(frames))
    cli.say(f"collected {len(frames)} frame{'s' * (len(frames) > 1)}")
    return tally.exit_code()


run = cli.entry_point(main)
