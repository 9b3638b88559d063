"""The name and version that each of our files carries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def stamp(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **content}

    def open(self, stamped: object, path: PathLike) -> dict[str, Any]:
        """The content of a stamped header, if this release can read it."""
        content = dict(stamped) if isinstance(stamped, dict) else {}
        name, version = content.pop("format", None), content.pop("version", None)
        if name != self.name:
            found = f" (it is a {name} file)" if name else ""
            raise CsifeedError(f"{path} is not a {self.name} file{found}")
        if version != self.version:
            raise CsifeedError(
                f"{path} has {self.name} version {version}, and this release reads up to "
                f"{self.version}; upgrade csifeed"
            )
        return content


CHANNELS = Format("csifeed-channels", 1)
MODEL = Format("csifeed-model", 1)
RESULTS = Format("csifeed-results", 1)
REPORTS = Format("csifeed-reports", 1)
EXPORT = Format("csifeed-export", 1)
# Checkpoints live only in a study's cache, whose keys change with the code.
CHECKPOINT = Format("csifeed-checkpoint", 1)
