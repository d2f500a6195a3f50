"""The folder that a campaign's labelling leaves, from which its melting point can be found again."""

from dataclasses import dataclass
from pathlib import Path

_ENDING = ".extxyz.gz"


@dataclass(frozen=True)
class Data:
    folder: Path

    @property
    def network(self) -> Path:
        return self.folder / "network.nequip.zip"

    def frames(self, name: str) -> Path:
        """`name` is training, solid, liquid, or check- and the name of a setup."""
        return self.folder / f"{name}{_ENDING}"

    def checks(self) -> dict[str, Path]:
        paths = sorted(self.folder.glob(f"check-*{_ENDING}"), reverse=True)
        return {path.name.removeprefix("check-").removesuffix(_ENDING): path for path in paths}
