"""The terminal and the base station of a model, each on its own."""

import copy
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.belief import Belief
from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.links.apart import Apart
from csifeed.links.feedback import Feedback
from csifeed.links.state import State
from csifeed.models.factory import Trained, empty, restore
from csifeed.models.further import trained_further
from csifeed.schemes.base import Scheme
from csifeed.schemes.model import End
from csifeed.schemes.pair import Pair
from csifeed.storage.atomic import PathLike
from csifeed.storage.formats import PART
from csifeed.storage.tensor_file import read_tensors, write_tensors
from csifeed.tensors import TensorLike
from csifeed.training.run import TrainingRun


class Part:
    """One end of a model. It holds nothing that only the other end needs.

    `fingerprint` is that of the model, and stays when a part is trained further, so it tells which
    parts and which reports go together.
    """

    end: ClassVar[End]
    other_end: ClassVar[End]

    @checked
    def __init__(self, scheme: Trained) -> None:
        self.fingerprint, self.layout, self.rates = scheme.fingerprint, scheme.layout, scheme.rates
        self._header = scheme.file_header()
        self._model = copy.deepcopy(scheme)
        self._partner = scheme.training_data.from_exchange
        for _, tensor in _private(self._model, self.other_end):
            tensor.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors of this end."""
        others = dict(_private(self._model, self.other_end))
        return {name: t for name, t in self._model.state_dict().items() if name not in others}

    @checked
    def save(self, path: PathLike, force: bool = False) -> None:
        """Write this end as safetensors. An existing file is replaced only with `force`."""
        write_tensors(path, PART, self._header | {"end": self.end}, self.state_dict(), force)

    @classmethod
    @checked
    def load(cls, path: PathLike, device: str | torch.device = "cpu") -> Self:
        """Read what `save` wrote."""
        header, tensors = read_tensors(path, PART)
        if header["end"] != cls.end:
            raise CsifeedError(f"{path} holds a {header['end']}, not a {cls.end}")
        model = empty(header, path)
        return cls(
            restore(model, header, dict(_private(model, cls.other_end)) | tensors, path, device)
        )

    @checked
    def joined(self, other: "Part") -> Trained:
        """The whole model of this part and the other end."""
        if (other.end, other.fingerprint) != (self.other_end, self.fingerprint):
            raise CsifeedError(
                f"this {self.end} needs the {self.other_end} of the same model, whose pairing ID "
                f"is {self.fingerprint[:12]}; that is a {other.end} of {other.fingerprint[:12]}"
            )
        station, terminal = sorted((self, other), key=lambda part: part.end)
        if terminal._partner:
            model = _paired(terminal._model, station._model)
        else:
            model = copy.deepcopy(self._model)
            ends = terminal.state_dict() | station.state_dict()
            model.load_state_dict(ends | {"trained_on": model.trained_on})
        seen = torch.cat([part._model.trained_on.cpu() for part in (self, other)]).unique()
        model.trained_on = seen.to(model.device)
        model.keep_fingerprint(self.fingerprint)
        return model

    @checked
    def trained(
        self,
        other: "Part",
        channels: Channels | Links,
        *,
        minutes: float | None = None,
        steps: int | None = None,
        seed: int = 0,
    ) -> Self:
        """This end of a network, trained further on `channels` against an `other` that stays.

        `minutes`, `steps` and `seed` are as in `train`.
        """
        model = self.joined(other)
        run = TrainingRun.starting_now(minutes, steps, seed, model.device)
        model = trained_further(model, channels, None, run, self.end)
        model.keep_fingerprint(self.fingerprint)
        return type(self)(model)

    @property
    def _feedback(self) -> Feedback:
        if not isinstance(self._model, Feedback):
            raise CsifeedError("only a model for links has steps; train one on links")
        return self._model

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {self._model!r}"


class Terminal(Part):
    """The end that observes channels and encodes reports.

    Example:
        >>> cf.Terminal(scheme).save("terminal.safetensors")
        >>> terminal = cf.Terminal.load("terminal.safetensors")
        >>> terminal.encode(terminal.observe(test)).shape
        torch.Size([100, 64])
    """

    end, other_end = "terminal", "station"

    def observe(
        self, h: TensorLike | Channels | Links, snr_db: float | None = None, seed: int = 0
    ) -> Tensor:
        """As `Scheme.observe`."""
        return self._model.observe(h, snr_db, seed)  # type: ignore[arg-type]

    def encode(
        self,
        observation: TensorLike,
        bits: int | None = None,
        snr_db: float | None = None,
        **options: Any,
    ) -> Tensor:
        """As `Scheme.encode` or `Feedback.encode`."""
        return self._model.encode(observation, bits, snr_db, **options)

    def step(
        self, observation: TensorLike, state: State | None = None, **options: Any
    ) -> tuple[Tensor, State]:
        """As `Feedback.encode_step`."""
        return self._feedback.encode_step(observation, state, **options)


class Station(Part):
    """The end that decodes reports into beliefs.

    Example:
        >>> terminal, station = cf.Terminal(scheme), cf.Station(scheme)
        >>> station.decode(terminal.encode(terminal.observe(test))).mean.shape
        torch.Size([100, 8, 12])
    """

    end, other_end = "station", "terminal"

    def decode(self, report: TensorLike, snr_db: float | None = None, **options: Any) -> Belief:
        """As `Scheme.decode` or `Feedback.decode`."""
        return self._model.decode(report, snr_db, **options)

    def step(
        self, report: TensorLike, state: State | None = None, **options: Any
    ) -> tuple[Belief, State]:
        """As `Feedback.decode_step`."""
        return self._feedback.decode_step(report, state, **options)


def _paired(terminal: Any, station: Any) -> Trained:
    """Two models that have the report in common, and nothing else."""
    model: Trained
    if isinstance(station, Scheme):
        model = Pair.of(terminal, station)
    else:
        pair = Pair.of(terminal.coder.scheme, station.coder.scheme)
        model = Feedback(station.layout, terminal.link, Apart(pair, terminal.link, station.rank))
        model.accuracy.load_state_dict(station.accuracy.state_dict())
    model.training_data = station.training_data
    return model.to(station.device).eval().requires_grad_(False)


def _private(model: Trained, end: End) -> Iterator[tuple[str, Tensor]]:
    prefixes = tuple(f"{name}." for name in model.private_tensors(end))
    return ((n, t) for n, t in model.state_dict().items() if f"{n}.".startswith(prefixes))
