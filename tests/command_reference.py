"""Write the generated part of docs/commands.md: `make docs`."""

import re

from commands import ROOT
from manual import COMMANDS, parser

PAGE = ROOT / "docs" / "commands.md"
MARK = "<!-- `make docs` writes what follows, from the commands. -->\n"


def _section(name):
    command = parser(name)
    context = command.make_context(name, [], resilient_parsing=True, terminal_width=110)
    lines = command.get_help(context).splitlines()
    own = [line for line in lines if not line.startswith(("  --version ", "  -h, --help ", "  --help "))]
    return (
        f"\n## {name}\n\n```text\n" + re.sub(r"\nOptions:(\n\n|$)", "\n", "\n".join(own)).rstrip() + "\n```\n"
    )


def current_page():
    first, *tools = COMMANDS
    names = [first, *(f"{first} {name}" for name in parser(first).commands), *tools]
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(map(_section, names))


if __name__ == "__main__":
    PAGE.write_text(current_page())
