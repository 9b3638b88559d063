"""The contract that every feedback scheme keeps."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import BeforeValidator, PositiveInt, field_validator
from torch import Tensor, nn

from csifeed.arguments import checked
from csifeed.array import Array
from csifeed.belief import Belief, UpTo, joined_covariance
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.channels.scaling import equal_subbands
from csifeed.errors import CsifeedError, Record
from csifeed.estimation.pilots import add_noise, noise_variance
from csifeed.schemes.counting import multiply_adds, real_values
from csifeed.schemes.measured_errors import MeasuredErrors
from csifeed.schemes.model import Cost, End, Model, check_snr, listed
from csifeed.tensors import (
    TensorLike,
    as_complex,
    as_tensor,
    complex_normal,
    rows_per_batch,
    seeded,
)
from csifeed.training.run import TrainingRun

MAX_BITS = 2**20
Covariance = Callable[[int], Tensor]


def as_tuple(value: Any) -> Any:
    """Lets a setting that has a value for each rate be given as one number."""
    return (value,) if isinstance(value, Integral) else value


class Settings(Record):
    """What a user asks of a scheme. A scheme's own settings are the fields of a subclass.

    Example:
        >>> class MySettings(cf.Settings):
        ...     order: int = 3
        >>> MySettings(bits=64)
        MySettings(bits=(64,), order=3)
    """

    bits: Annotated[tuple[PositiveInt, ...], BeforeValidator(as_tuple)] = ()

    @field_validator("bits")
    @classmethod
    def _ascending(cls, bits: tuple[int, ...]) -> tuple[int, ...]:
        if max(bits, default=0) > MAX_BITS:
            raise ValueError(f"a report has at most {MAX_BITS} bits")
        return tuple(sorted(set(bits)))

    @property
    def fix_length(self) -> bool:
        """Whether these settings decide the report length, so that no budget applies."""
        return False


class Structure(Record):
    """What a fit decided. With the layout and the settings it fixes the shape of every tensor."""

    bits: tuple[PositiveInt, ...]  # the report lengths that the model serves


class Scheme(Model):
    """Channel -> observation -> bits -> belief.

    `cf.train` and `cf.load_scheme` give one. `rates` are the report lengths that it serves,
    `settings` what was asked for, and `structure` what the fit decided. `cf.Terminal` and
    `cf.Station` hold its two ends apart.

    A family implements `fit`, `_encode` and `_decode`, and a constructor that builds the empty
    model from a layout, settings and, if it has a `structure_type`, a structure. Without one, the
    fit writes its decisions into the settings. This class checks input, batches, pads, saves and
    counts the cost. A subclass with a `name` is known by it, in studies and files too.

    Example:
        >>> reports = scheme.encode(scheme.observe(test, snr_db=20), snr_db=20)
        >>> scheme.decode(reports, snr_db=20)
        Belief(mean=(100, 8, 12), up_to='nothing')
    """

    settings_type: ClassVar[type[Settings]] = Settings
    structure_type: ClassVar[type[Structure] | None] = None
    multi_rate: ClassVar[bool] = True
    learns: ClassVar[bool] = True  # if not, it may be scored on any channels
    made_of: ClassVar[tuple[object, ...]] = ()  # a user's networks, which a study's cache watches
    up_to: UpTo = "nothing"
    pilot_spacing: int = 1
    level_tolerance_db: ClassVar[float] = 0.0  # how far from its training level it still works
    counts_work: ClassVar[bool] = True  # False if much of it is no matrix product of torch's
    families: ClassVar[list[type["Scheme"]]] = []  # every subclass, for the registry

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Scheme.families.append(cls)

    def __init__(self, layout: Layout, settings: Any, structure: Any = None) -> None:
        super().__init__()
        self.layout = layout
        self.settings, self.structure = settings, structure
        self.pilot_matrix: Tensor | None
        self.register_buffer("pilot_matrix", None)
        self.measured_errors: MeasuredErrors | None = None  # `with_covariance` sets them
        self.precoder: nn.Module | None = None  # if it was trained with one of its own

    @classmethod
    @abstractmethod
    def fit(cls, training: Channels, validation: Channels, settings: Any, run: TrainingRun) -> Self:
        """Make a model for the data."""

    @abstractmethod
    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        """At most `bits` bits for each sample of a checked batch."""

    @abstractmethod
    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, Covariance | None]:
        """The mean, and a function from subcarrier to covariance unless that is zero."""

    @property
    def rates(self) -> tuple[int, ...]:
        """The report lengths that this scheme serves, in bits."""
        return (self.structure or self.settings).bits

    @property
    def pilots(self) -> int | None:
        return getattr(self.settings, "pilots", None)

    @property
    def observation_shape(self) -> tuple[int, int]:
        antennas, subcarriers = self.layout.shape
        return self.pilots or antennas, -(-subcarriers // self.pilot_spacing)

    def on_scale(self, channels: Channels) -> Channels:
        """`channels` under this model's factor, if they suit its layout and its level."""
        if not isinstance(channels, Channels):
            raise CsifeedError(f"this {self.name} model is for channels; train one on links")
        channels = channels.scaled_like(self.layout)
        self.training_data.check_set(channels)
        return channels

    @torch.no_grad()
    @checked
    def observe(
        self,
        h: TensorLike | Channels,
        snr_db: float | None = None,
        seed: int = 0,
        *,
        check_level: bool = True,
    ) -> Tensor:
        """What the terminal receives: y = pilots h + n, `[sample, pilot, observed subcarrier]`.

        Args:
            h: A set, or channels `[sample, antenna, subcarrier]` on the model's scale.
            snr_db: n has variance 10^(-snr_db/10) per entry. None adds no noise, and eigenvectors
                and null subcarriers never get any.
            seed: Decides the noise.
            check_level: Refuse channels far from the level of the training set.
        """
        if isinstance(h, Channels):
            h = (self.on_scale(h) if check_level else h.scaled_like(self.layout)).h
            check_level = False
        y = _checked(h, self.layout.shape, "channels [sample, antenna, subcarrier]", snr_db)
        if self.layout.kind == "eigenvector":
            y, snr_db = equal_subbands(y), None
        elif check_level:
            # The level also sets the SNR, so with noise every scheme depends on it.
            self.training_data.check_array(y, self.level_tolerance_db if snr_db is None else 0)
        y = y[..., :: self.pilot_spacing].to(self.device, torch.complex64)
        if self.pilot_matrix is not None:
            y = (y.mT @ self.pilot_matrix.T).mT
        if snr_db is not None:
            y = add_noise(y, noise_variance(snr_db), seeded(seed))
        return _without_nulls(y, self.layout, self.pilot_spacing)

    @torch.no_grad()
    @checked
    def encode(
        self,
        observation: TensorLike,
        bits: int | None = None,
        snr_db: float | None = None,
        *,
        check_level: bool = True,
    ) -> Tensor:
        """The terminal's reports, bool `[sample, bits]`.

        Args:
            observation: As `observe` gives it.
            bits: One of `rates`. It may be left out if there is only one.
            snr_db: That of the observation, if it has noise.
            check_level: Refuse an observation far from the level of the training set.
        """
        bits = self.check_length(bits)
        what = "an observation [sample, pilot, observed subcarrier]"
        y = _checked(observation, self.observation_shape, what, snr_db)
        eigenvectors = self.layout.kind == "eigenvector"
        if eigenvectors:
            y, snr_db = y if self.pilots else equal_subbands(y), None
        elif check_level:
            tolerance_db = self.level_tolerance_db
            pilot_gain = self.layout.array.antennas if self.pilots else None
            self.training_data.check_observation(y, tolerance_db, pilot_gain, snr_db)
        reports = torch.zeros(len(y), bits, dtype=torch.bool, device=self.device)
        for rows in self._batches(len(y)):
            batch = y[rows].to(self.device, torch.complex64).resolve_conj()
            batch = _without_nulls(batch, self.layout, self.pilot_spacing)
            if not torch.view_as_real(batch).abs().max() < 1e15:
                raise CsifeedError("the observation holds NaN, infinite or huge (over 1e15) values")
            with torch.inference_mode():  # spares each of many small operations some bookkeeping
                message = self._encode(batch, bits, snr_db)
            reports[rows, : message.shape[1]] = message
        return reports

    @torch.no_grad()
    @checked
    def decode(self, report: TensorLike, snr_db: float | None = None) -> Belief:
        """The base station's belief, from the reports `[sample, bits]` and the SNR alone."""
        report = as_tensor(report)
        self.check_reports(report)
        check_snr(snr_db)
        if self.layout.kind == "eigenvector" and not self.training_data.noise_on_eigenvectors:
            snr_db = None
        shape = (len(report), *self.layout.shape)
        mean = torch.empty(shape, dtype=torch.complex64, device=self.device)
        covariances = []
        for rows in self._batches(len(report)):
            mean[rows], covariance = self._decode(report[rows].to(self.device, torch.bool), snr_db)
            if covariance is not None:
                covariances.append(covariance)
        mean[..., list(self.layout.nulls)] = 0
        if self.measured_errors is not None:
            return Belief(*self.measured_errors.belief(mean, report.shape[1], snr_db), self.up_to)
        return Belief(mean, joined_covariance(covariances) if covariances else None, self.up_to)

    @checked
    def reports(
        self,
        channels: Channels,
        bits: int | None = None,
        snr_db: float | None = None,
        seed: int = 0,
    ) -> Iterator[Tensor]:
        """Observe and encode a set of any size, batch by batch."""
        for number, h in enumerate(self.on_scale(channels).batches()):
            y = self.observe(h, snr_db, seed * 2**32 + number, check_level=False)
            yield self.encode(y, bits, snr_db, check_level=False)

    def check_reports(self, report: Tensor) -> int:
        """The length of these reports, if this model could have made them."""
        if report.ndim != 2 or not (report.dtype == torch.bool or report.eq(report != 0).all()):
            raise CsifeedError("reports must be [sample, bits] of booleans, or of zeros and ones")
        return self.check_length(report.shape[1])

    def retrain(
        self, end: End | None, training: Channels, validation: Channels, run: TrainingRun
    ) -> None:
        """Train one end further, with the other as it is, or for None both."""
        raise CsifeedError(f"{self.name} is fitted as a whole; only a network is trained further")

    def cost(self, bits: int | None = None) -> Cost | None:
        """Counted on one report of white noise. An end stores all but the other's own tensors."""
        if not self.counts_work:
            return None
        bits = self.check_length(bits)
        y = complex_normal((1, *self.observation_shape), seeded(0), self.device)
        report = self.encode(y, bits, check_level=False)

        def stored(other_end: End) -> int:
            return real_values(self, without=["trained_on", *self.private_tensors(other_end)])

        return Cost(
            terminal_parameters=stored("station"),
            terminal_multiply_adds=multiply_adds(lambda: self._encode(y, bits, None)),
            station_parameters=stored("terminal"),
            station_multiply_adds=multiply_adds(lambda: self._decode(report, None)),
        )

    def truncate(self, h: Tensor) -> Tensor | None:
        """What the scheme's delay window leaves of `h`; None if it has no window."""
        return None

    def fields(self, report: Tensor) -> dict[str, Tensor]:
        """What reports say, by name: the stage of a test vector between observation and bits."""
        return {}

    def for_array(self, array: str | Array) -> Self:
        """A scheme for another array that shares this one's weights and has its own rates."""
        raise CsifeedError(f"a {self.name} model serves only its own array, {self.layout.array}")

    def _header(self) -> dict[str, Any]:
        return {
            "scheme": self.name,
            "layout": self.layout.model_dump(mode="json"),
            "settings": self.settings.model_dump(mode="json"),
            "structure": self.structure and self.structure.model_dump(mode="json"),
        }

    def _batch_size(self) -> int:
        return min(1024, rows_per_batch(self.layout.entries, 2**20))

    def _batches(self, samples: int) -> list[slice]:
        size = self._batch_size()
        return [slice(start, start + size) for start in range(0, samples, size)]


def largest_fitting(sizes: Sequence[int], bits: int, name: str) -> int:
    """The largest of a fixed-size scheme's `sizes` that a report of `bits` can hold."""
    fitting = [size for size in sizes if size <= bits]
    if not fitting:
        known = listed(sorted(set(sizes)))
        raise CsifeedError(f"no setting of {name} fits {bits} bits; its sizes are {known}")
    return max(fitting)


def require_narrowband(layout: Layout, name: str) -> None:
    if layout.subcarriers != 1:
        raise CsifeedError(f"{name} is for one subcarrier, and the data has {layout.subcarriers}")


def require_bits(settings: Settings, name: str) -> None:
    if not settings.bits:
        raise CsifeedError(f"{name} needs bits=, the length of a report")


def _checked(values: TensorLike, shape: tuple[int, int], what: str, snr_db: float | None) -> Tensor:
    check_snr(snr_db)
    tensor = as_complex(values)
    if tensor.ndim == 2 and shape[1] == 1:
        tensor = tensor[..., None]
    if tensor.shape[1:] != shape:
        raise CsifeedError(
            f"this model takes {what} of shape (*, {shape[0]}, {shape[1]}), not "
            f"{tuple(tensor.shape)}"
        )
    return tensor


def _without_nulls(y: Tensor, layout: Layout, spacing: int) -> Tensor:
    observed = [null // spacing for null in layout.nulls if null % spacing == 0]
    return y.index_fill(2, torch.tensor(observed, device=y.device), 0) if observed else y
