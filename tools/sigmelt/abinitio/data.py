"""The folder that a campaign's labelling leaves, from which its melting point can be found again."""

from dataclasses import dataclass
from pathlib import Path

_ENDING = ".extxyz.gz"


@dataclass(frozen=True)
class Data:
    """The files of that folder."""

    folder: Path

    @property
    def network(self) -> Path:
        """The trained NequIP package."""
        return self.folder / "network.nequip.zip"

    def frames(self, name: str) -> Path:
        """Return the file of frames. `name` is training, solid, liquid, or check- and a setup's name."""
        return self.folder / f"{name}{_ENDING}"

    def checks(self) -> dict[str, Path]:
        """Return the file of each check, by the name of its setup."""
        paths = sorted(self.folder.glob(f"check-*{_ENDING}"), reverse=True)
        return {path.name.removeprefix("check-").removesuffix(_ENDING): path for path in paths}
