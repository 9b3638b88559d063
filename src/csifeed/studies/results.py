"""Results as users hold them: printed, saved and loaded."""

import json
from pathlib import Path
from typing import Self

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike
from csifeed.storage.formats import RESULTS
from csifeed.studies.findings import Findings
from csifeed.studies.reporting.table_formats import as_text
from csifeed.studies.reporting.tables import main_table


class Results(Findings):
    """What `evaluate` or a study found. `print` gives its table.

    Attributes:
        points: One for each line and condition, with `label`, `bits`, `snr_db` and so on. Its
            `metrics`, and its paired `differences` from the baseline, have a `mean` and the `low`
            and `high` ends of a 95% interval.
        notes: What qualifies the figures, with the `warnings` about the data first.
        failures: The jobs of a study that did not finish.

    Example:
        >>> results = cf.evaluate(scheme, test)
        >>> nmse = results.select(label="pca", bits=64)[0].metrics["nmse_db"]
        >>> nmse.low < nmse.mean < nmse.high
        True
    """

    @classmethod
    @checked
    def load(cls, path: PathLike) -> Self:
        """Read `results.json`, or the one in a folder."""
        path = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
        try:
            stamped = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise CsifeedError(f"cannot read results from {path}: {error}") from error
        return cls.parse(RESULTS.open(stamped, path), str(path))

    @checked
    def save(
        self, folder: PathLike, force: bool = False, data: Channels | Links | None = None
    ) -> Path:
        """Write JSON, CSV, LaTeX, PDF plots and the HTML page; return the page's path.

        With `data`, the page also pictures those channels.
        """
        # Matplotlib takes half a second to import.
        from csifeed.studies.reporting.output import write_results

        return write_results(self, Path(folder), force, data)

    def __str__(self) -> str:
        return as_text(main_table(self))
