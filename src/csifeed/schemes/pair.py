"""The encoder of one model in front of the decoder of another."""

from dataclasses import replace
from typing import Any, ClassVar, Self

from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Covariance, Scheme, Settings
from csifeed.schemes.factory import empty_model
from csifeed.schemes.model import Cost, End
from csifeed.training.run import TrainingRun


class PairSettings(Settings):
    terminal: dict[str, Any] = {}  # the header of each model
    station: dict[str, Any] = {}


class Pair(Scheme):
    name = "pair"
    settings_type: ClassVar[type[Settings]] = PairSettings

    def __init__(self, layout: Layout, settings: PairSettings) -> None:
        super().__init__(layout, settings)
        self.terminal = empty_model(settings.terminal, "the pair")
        self.station = empty_model(settings.station, "the pair")
        self.up_to, self.pilot_spacing = self.station.up_to, self.terminal.pilot_spacing

    @classmethod
    def of(cls, terminal: Scheme, station: Scheme) -> Self:
        headers = {"terminal": terminal._header(), "station": station._header()}
        pair = cls(station.layout, PairSettings(bits=terminal.rates, **headers))
        for own, given in ((pair.terminal, terminal), (pair.station, station)):
            own.load_state_dict(given.state_dict() | {"trained_on": own.trained_on})
        return pair

    @classmethod
    def fit(cls, training: Channels, validation: Channels, settings: Any, run: TrainingRun) -> Self:
        raise CsifeedError("a pair is not trained; join a partner's terminal with its station")

    @property
    def label(self) -> str:
        return f"{self.terminal.label} into {self.station.label}"

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        return self.terminal._encode(observation, bits, snr_db)

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, Covariance | None]:
        return self.station._decode(report, snr_db)

    def used_bits(self, bits: int) -> int:
        return self.terminal.used_bits(bits)

    def private_tensors(self, end: End) -> list[str]:
        return [end]

    def cost(self, bits: int | None = None) -> Cost | None:
        own, other = (end.cost(self.check_length(bits)) for end in (self.terminal, self.station))
        return (
            own
            and other
            and replace(
                own,
                station_parameters=other.station_parameters,
                station_multiply_adds=other.station_multiply_adds,
            )
        )
