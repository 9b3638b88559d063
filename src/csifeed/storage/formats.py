"""The name and version that each of our files carries, and the way from older versions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from csifeed.errors import CsifeedError
from csifeed.storage import migrations
from csifeed.storage.atomic import PathLike

# Rewrites a file's header and its tensors, in place, into those of the next version.
Migration = Callable[[dict[str, Any], dict[str, Any]], None]


@dataclass(frozen=True)
class Format:
    """`migrations` are listed by the version that they read.

    A version that only gained optional entries needs none.
    """

    name: str
    version: int
    migrations: Mapping[int, Migration] = field(default_factory=dict)

    def stamp(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **content}

    def unstamp(self, stamped: object, path: PathLike) -> tuple[int, dict[str, Any]]:
        """The version and the content as they were written, if this release can read them."""
        content = dict(stamped) if isinstance(stamped, dict) else {}
        name, version = content.pop("format", None), content.pop("version", None)
        if name != self.name:
            found = f" (it is a {name} file)" if name else ""
            raise CsifeedError(f"{path} is not a {self.name} file{found}")
        if version not in range(1, self.version + 1):
            raise CsifeedError(
                f"{path} has {self.name} version {version}, and this release reads up to "
                f"{self.version}; upgrade csifeed"
            )
        return version, content

    def migrate(self, version: int, header: dict[str, Any], tensors: dict[str, Any]) -> None:
        for older in range(version, self.version):
            if older in self.migrations:
                self.migrations[older](header, tensors)

    def open(self, stamped: object, path: PathLike) -> dict[str, Any]:
        """The content of a stamped header, in today's form."""
        version, content = self.unstamp(stamped, path)
        self.migrate(version, content, {})
        return content


CHANNELS = Format("csifeed-channels", 2, {1: migrations.channels_from_1})
LINKS = Format("csifeed-links", 1)
MODEL = Format("csifeed-model", 2, {1: migrations.model_from_1})
PART = Format("csifeed-part", 1)  # one end of a model
EXCHANGE = Format("csifeed-exchange", 1)  # the data set from which a partner trains an encoder
RESULTS = Format("csifeed-results", 2, {1: migrations.results_from_1})
REPORTS = Format("csifeed-reports", 2)
EXPORT = Format("csifeed-export", 2, {1: migrations.export_from_1})
# Checkpoints live only in a study's cache, whose keys change with the code.
CHECKPOINT = Format("csifeed-checkpoint", 1)
