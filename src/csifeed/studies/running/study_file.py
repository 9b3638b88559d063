"""The TOML file that describes a study; docs/studies.md explains each key."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from csifeed.array import Array
from csifeed.channels.file import is_link_file
from csifeed.channels.readers.description import Description
from csifeed.channels.simulation.motion import Motion, Speed
from csifeed.channels.simulation.presets import scenario, site
from csifeed.errors import CsifeedError, Record, unknown
from csifeed.links.settings import LINK_KEYS
from csifeed.precoding.registry import precoder_for
from csifeed.studies.axes import AXES, LINK_AXES
from csifeed.studies.findings import METRICS
from csifeed.studies.scoring.condition import BEST, GRAPH, WARM_UP
from csifeed.studies.scoring.sampling import MOST_GROUPS

T = TypeVar("T")
# One value or a list of them, without repeats.
Values = Annotated[
    list[T],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda values: list({str(value): value for value in values}.values())),
]
Precoder = Annotated[
    str, AfterValidator(lambda name: name if name in (BEST, GRAPH) else precoder_for(name).name)
]
Pilots = PositiveInt | Literal["all"]


class Source(Record):
    """A preset with its overrides, or a file with the options of `load_channels`."""

    model_config = ConfigDict(extra="allow")
    preset: str | None = None
    path: Path | None = None
    links: bool = False  # a rank, a time or a file of links anywhere in the study also says so

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.preset is None) == (self.path is None):
            raise ValueError("give either preset or path")
        options = dict(self.model_extra or {})
        if self.preset is None:
            Description.parse(
                {k: v for k, v in options.items() if k not in ("like", "period_ms")}, ""
            )
            return self
        settings = {key: value for key, value in options.items() if key not in ("samples", "seed")}
        Motion.parse({key: settings.pop(key) for key in settings.keys() & Motion.model_fields}, "")
        if self.preset == "rt":
            site(**settings)
        else:
            scenario(self.preset, **settings)
        return self


class Split(Record):
    fractions: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.8, 0.1, 0.1)
    seed: int = 0
    blocks: PositiveInt | None = None
    last_groups: PositiveInt | None = None  # these are the test set, and all others train

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.last_groups and self.model_fields_set != {"last_groups"}:
            raise ValueError("last_groups takes no fractions, seed or blocks")
        return self


class Data(Record):
    """One source to split, or a training and a test source."""

    source: Source | None = None
    split: Split = Split()
    train: Source | None = None
    test: Source | None = None

    @model_validator(mode="before")
    @classmethod
    def _inline_source(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.keys() & {"train", "test", "source"}:
            return values
        source = {key: value for key, value in values.items() if key != "split"}
        return {"source": source, "split": values.get("split", {})}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.source is None) == (self.train is not None) == (self.test is not None):
            raise ValueError("give one source, or both [data.train] and [data.test]")
        if self.source is None and self.split != Split():
            raise ValueError("split applies only to a single source")
        return self


class Training(Record):
    minutes: PositiveFloat | None = None
    steps: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.minutes is not None and self.steps is not None:
            raise ValueError("give either minutes or steps")
        return self


class Entry(Training):
    """A line of the study. Further keys are the scheme's own settings."""

    model_config = ConfigDict(extra="allow")
    name: str | None = None
    label: str | None = None
    precoders: Values[Precoder] = Field([], validation_alias=AliasChoices("precoders", "precoder"))
    bits: Values[PositiveInt] = []
    pilots: Pilots | None = None
    vary: dict[str, Annotated[Values[Any], Field(min_length=1)]] = {}


class Sweep(Record):
    snr_db: Values[Annotated[float, Field(ge=-150, le=150)]] = []
    pilots: Values[Pilots] = []
    users: Values[PositiveInt] = []
    bits: Values[PositiveInt] = []
    array: Values[Array] = []
    rank: Values[PositiveInt] = []
    speed_kmh: Values[Speed] = []
    period_ms: Values[PositiveFloat] = []
    delay: Values[NonNegativeInt] = Field([], validation_alias=AliasChoices("delay", "horizon"))
    loss: Values[Annotated[float, Field(ge=0, lt=1)]] = []
    seeds: Values[int] = Field([0], min_length=1)


class Link(Record):
    groups: int = Field(500, ge=1, le=MOST_GROUPS)
    subband: PositiveInt | None = None
    perfect_observation: bool = False
    warm_up: NonNegativeInt = WARM_UP


class Published(Record):
    """Figures from elsewhere, drawn beside ours."""

    label: str
    axis: str
    metric: str
    x: list[float]
    y: list[float]

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if self.axis not in (plotted := [name for name, axis in AXES.items() if axis.plot_title]):
            raise unknown("axis", self.axis, plotted)
        if len(self.x) != len(self.y):
            raise ValueError("x and y differ in length")
        return self


class Study(Record):
    title: str = "Study"
    description: str = ""
    metric: str | None = None
    baseline: str | None = None
    target_percent: float | None = Field(None, gt=0, le=100)
    data: Data
    training: Training = Training()
    schemes: list[Entry] = Field(min_length=1)
    sweep: Sweep = Sweep()
    link: Link = Link()
    published: list[Published] = []
    full: dict[str, Any] = {}  # what `--full` changes

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for metric in (self.metric, *(curve.metric for curve in self.published)):
            if metric not in (None, *METRICS):
                raise unknown("metric", metric, METRICS)
        if self.sweep.users and not self.sweep.snr_db:
            raise ValueError("sweep.users needs sweep.snr_db")
        if not self.sweep.users and any(entry.precoders for entry in self.schemes):
            raise ValueError("precoders need sweep.users")
        if not self.sweep.users and self.metric in ("sum_rate", "percent_of_perfect"):
            raise ValueError(f"the metric {self.metric} needs sweep.users")
        if not self.sweep.users and self.target_percent:
            raise ValueError("target_percent needs sweep.users")
        if (self.sweep.speed_kmh or self.sweep.period_ms) and not (
            self.data.test and self.data.test.preset
        ):
            raise ValueError("a sweep of speed_kmh or period_ms needs a preset under [data.test]")
        return self

    def on_links(self, folder: Path) -> bool:
        """Whether the data are links. Its paths start at `folder`."""
        sources = [s for s in (self.data.source, self.data.train, self.data.test) if s is not None]
        files = [folder / source.path.expanduser() for source in sources if source.path]
        return (
            any(s.links or (s.model_extra or {}).keys() & Motion.model_fields for s in sources)
            or any(getattr(self.sweep, axis) for axis in LINK_AXES)
            or any({*(e.model_extra or {}), *e.vary} & {*LINK_KEYS} for e in self.schemes)
            or any(file.is_file() and is_link_file(file) for file in files)
        )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CsifeedError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise CsifeedError(f"{path} is not UTF-8 text, as TOML must be") from error
    except tomllib.TOMLDecodeError as error:
        raise CsifeedError(f"{path} is not valid TOML: {error}") from error


def read_study(path: Path, full: bool = False) -> Study:
    """With `full`, the file's `[full]` tables override its data and every scheme's settings."""
    values = read_toml(path)
    study = Study.parse(values, str(path))
    changes = study.full.get("schemes", {})
    names = [entry.name for entry in study.schemes if entry.name]
    for name in changes if isinstance(changes, dict) else ():
        if name not in names:
            raise CsifeedError(f"{path} [full]: {unknown('scheme', name, dict.fromkeys(names))}")
    in_full = Study.parse(_merged(values, study.full), f"{path} [full]")
    return in_full if full else study


def _merged(base: Any, changes: Any) -> Any:
    """`changes` laid over `base`. A list of schemes takes its changes by scheme name."""
    if isinstance(base, list) and isinstance(changes, dict):
        return [_merged(entry, changes.get(entry.get("name"), {})) for entry in base]
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return changes
