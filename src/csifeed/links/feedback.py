"""The feedback of links: what both ends do in each slot, and loops over the slots."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.belief import Belief, UpTo, joined_covariance
from csifeed.channels.layout import LinkLayout
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import add_noise, noise_variance
from csifeed.links import steps
from csifeed.links.accuracy import Accuracy
from csifeed.links.belief import LinkBelief
from csifeed.links.coder import RowCoder
from csifeed.links.rows import estimated, rows_of
from csifeed.links.settings import LinkSettings
from csifeed.links.state import State, part_of
from csifeed.schemes.base import Covariance
from csifeed.schemes.model import Cost, End, Model, check_snr
from csifeed.tensors import TensorLike, as_complex, as_tensor, rows_per_batch, seeded

LINKS_AT_ONCE = 512
# A link has mean power 1, but a few of its slots may lie in a fade.
LEVEL_TOLERANCE_DB = 10.0


class Feedback(Model):
    """Links -> observation -> bits -> belief, slot by slot.

    `cf.train` on links gives one. `link` holds its `rank`, `target`, `memory`, `horizon` and
    `predictor`, and `settings` those of its scheme. `encode` and `decode` are causal: they loop
    over `encode_step` and `decode_step`.

    Example:
        >>> links = cf.simulate_links("nr-uma", 20, slots=3, array="1x4x2")
        >>> feedback = cf.train(links, "etype2", rank=2, combination=1)
        >>> feedback.decode(feedback.encode(feedback.observe(links)))
        Belief(mean=(20, 3, 2, 8, 13), up_to='subband-scale')
    """

    layout: LinkLayout

    def __init__(self, layout: LinkLayout, link: LinkSettings, coder: RowCoder) -> None:
        super().__init__()
        self.layout, self.link, self.coder = layout, link, coder
        self.name = coder.name  # type: ignore[misc]
        self.settings, self.structure = coder.settings, coder.structure
        self.accuracy = Accuracy(link.rows(layout), link.target == "layers")

    @property
    def rates(self) -> tuple[int, ...]:
        return self.coder.rates

    @property
    def rank(self) -> int:
        return self.link.rank

    @property
    def up_to(self) -> UpTo:
        return self.coder.up_to

    @property
    def pilots(self) -> int | None:
        return getattr(self.settings, "pilots", None)

    @property
    def label(self) -> str:
        link = self.link
        details = ["channel"] * (link.target == "channel") + ["memory"] * link.memory
        details += ["predicted" if link.predicts else "held"] * (link.horizon > 0)
        return self.coder.label + (f" ({', '.join(details)})" if details else "")

    def on_scale(self, links: Links) -> Links:
        """`links`, if they suit this model."""
        return links.scaled_like(self.layout)

    @torch.no_grad()
    @checked
    def observe(
        self,
        h: TensorLike | Links,
        snr_db: float | None = None,
        seed: int = 0,
        *,
        check_level: bool = True,
    ) -> Tensor:
        """y = h + n, `[link, slot, receiver, antenna, subcarrier]`, before any SVD.

        Args:
            h: Links, or their channels at mean power 1. Without a slot axis they have one slot.
            snr_db: n has variance 10^(-snr_db/10) per entry. None adds no noise.
            seed: Decides the noise.
            check_level: With noise, refuse channels far from mean power 1.
        """
        y = self.on_scale(h).h if isinstance(h, Links) else as_complex(h)
        y = self._checked(y[:, None] if y.ndim == 4 else y, 2, snr_db)
        if check_level and snr_db is not None and not isinstance(h, Links):
            self.training_data.check_array(y, LEVEL_TOLERANCE_DB)
        return self._without_nulls(self._noisy(y.to(self.device, torch.complex64), snr_db, seed))

    @torch.no_grad()
    @checked
    def encode(
        self,
        observation: TensorLike,
        bits: int | None = None,
        snr_db: float | None = None,
        received: TensorLike | None = None,
        *,
        check_level: bool = True,
    ) -> Tensor:
        """The terminals' reports, bool `[link, slot, bits]`, each for all layers.

        Args:
            observation: As `observe` gives it.
            bits: One of `rates`. It may be left out if there is only one.
            snr_db: That of the observation, if it has noise. The estimator needs it.
            received: Which reports arrive, bool `[link, slot]`. A terminal learns of a loss before
                its next report.
            check_level: Refuse an observation far from mean power 1, where that matters.
        """
        bits, y = self.check_length(bits), self._checked(observation, 2, snr_db)
        arrived = self._mask(received, y.shape[:2])
        if check_level:
            self._check_level(y, snr_db)
        reports = torch.zeros(*y.shape[:2], bits, dtype=torch.bool, device=self.device)
        for links in self._batches(len(y)):
            state = None
            for slot in range(y.shape[1]):
                step = self._encode_step(
                    y[links, slot], state, bits, snr_db, arrived[links, slot - 1]
                )
                reports[links, slot], state = step
        return reports

    @torch.no_grad()
    @checked
    def decode(
        self, report: TensorLike, snr_db: float | None = None, received: TensorLike | None = None
    ) -> LinkBelief:
        """The base station's belief after each slot, about the channel `horizon` periods later.

        Its mean is `[link, slot, layer, antenna, subband]`, or for `target="channel"` has the shape
        of the links. The bits of a report that is not `received` are ignored.
        """
        report = as_tensor(report)
        self.check_reports(report)
        check_snr(snr_db)
        arrived, rows = self._mask(received, report.shape[:2]), self.link.rows(self.layout)
        shape = (*report.shape[:2], rows, *self.link.row_layout(self.layout).shape)
        mean, covariances = torch.empty(shape, dtype=torch.complex64, device=self.device), []
        for links in self._batches(len(report)):
            state, slots = None, []
            for slot in range(report.shape[1]):
                step = self._decode_step(report[links, slot], state, snr_db, arrived[links, slot])
                mean[links, slot], covariance, state = step
                slots.append(covariance)
            covariances.append(slots)
        by_slot = [joined_covariance(batches) for batches in zip(*covariances, strict=True)]
        width = self.layout.subband if self.link.target == "layers" else 1
        widths = [len(part) for part in torch.arange(self.layout.subcarriers).split(width)]
        return LinkBelief(mean, by_slot, self.up_to, widths)

    @torch.no_grad()
    @checked
    def encode_step(
        self,
        observation: TensorLike,
        state: State | None = None,
        bits: int | None = None,
        snr_db: float | None = None,
        received: TensorLike | None = None,
    ) -> tuple[Tensor, State]:
        """One slot at the terminals: the reports `[link, bits]`, and the state for the next slot.

        Args:
            observation: `[link, receiver, antenna, subcarrier]`.
            state: What the last step gave, a dictionary of tensors. None starts cold.
            received: Whether each link's *previous* report arrived, bool `[link]`.
        """
        bits, y = self.check_length(bits), self._checked(observation, 1, snr_db)
        self._check_level(y, snr_db)
        state = self._checked_state(state, "terminal", len(y))
        return self._encode_step(y, state, bits, snr_db, self._mask(received, y.shape[:1]))

    @torch.no_grad()
    @checked
    def decode_step(
        self,
        report: TensorLike,
        state: State | None = None,
        snr_db: float | None = None,
        received: TensorLike | None = None,
    ) -> tuple[Belief, State]:
        """One slot at the base station: the belief `[link, layer, ...]`, and the next state.

        `report` is `[link, bits]`, and `received` says which of these reports arrived.
        """
        report = as_tensor(report)
        self.check_reports(report, leading=1)
        check_snr(snr_db)
        state = self._checked_state(state, "station", len(report))
        if state is not None and state["report"].shape != report.shape:
            raise CsifeedError(f"these links' reports have had {state['report'].shape[1]} bits")
        arrived = self._mask(received, report.shape[:1])
        mean, covariance, state = self._decode_step(report, state, snr_db, arrived)
        return Belief(mean, covariance, self.up_to), state

    @checked
    def reports(
        self,
        links: Links,
        bits: int | None = None,
        snr_db: float | None = None,
        seed: int = 0,
        received: TensorLike | None = None,
    ) -> Iterator[Tensor]:
        """Observe and encode a set of any size, batch by batch."""
        arrived, start = self._mask(received, (len(links), links.layout.slots)), 0
        for number, h in enumerate(self.on_scale(links).batches(self.batch_size(links))):
            y, own = self._noisy(h, snr_db, seed * 2**32 + number), arrived[start:][: len(h)]
            yield self.encode(y, bits, snr_db, own, check_level=False)
            start += len(h)

    @staticmethod
    def batch_size(links: Links) -> int:
        """A step's overhead needs many links, and their slots need memory."""
        return min(LINKS_AT_ONCE, rows_per_batch(links.layout.entries, 2**24))

    def _encode_step(
        self, y: Tensor, state: State | None, bits: int, snr_db: float | None, arrived: Tensor
    ) -> tuple[Tensor, State]:
        y = self._without_nulls(y.to(self.device, torch.complex64).resolve_conj())
        if not torch.view_as_real(y).abs().max() < 1e15:
            raise CsifeedError("the observation holds NaN, infinite or huge (over 1e15) values")
        noise, past = noise_variance(snr_db), (state or {}).get("history")
        h, history = estimated(y, past, noise, self.layout, self.link)
        state = state or steps.cold_terminal(self.coder, len(y), self.device)
        report, state = steps.send(
            self.coder, rows_of(h, self.layout, self.link), state, bits, arrived
        )
        return report, state if history is None else state | {"history": history}

    def _decode_step(
        self, report: Tensor, state: State | None, snr_db: float | None, arrived: Tensor
    ) -> tuple[Tensor, Covariance, State]:
        report = report.to(self.device, torch.bool)
        state = state or steps.cold_station(self.coder, len(report), report.shape[1], self.device)
        mean, covariance, state = steps.receive(
            self.coder, self.accuracy, report, state, snr_db, arrived
        )
        mean[..., list(self.link.row_layout(self.layout).nulls)] = 0
        return mean, covariance, state

    def check_reports(self, report: Tensor, leading: int = 2) -> int:
        """The length of these reports, if this model could have made them."""
        binary = report.dtype == torch.bool or report.eq(report != 0).all()
        if report.ndim != leading + 1 or not binary or not report.numel():
            axes = "[link, slot, bits]" if leading == 2 else "[link, bits]"
            raise CsifeedError(f"reports must be {axes} of booleans, or of zeros and ones")
        return self.check_length(report.shape[-1])

    def used_bits(self, bits: int) -> int:
        return self.coder.used_bits(bits)

    def cost(self, bits: int | None = None) -> Cost | None:
        """Without the estimator, the predictor and the SVD, which every scheme shares."""
        return self.coder.cost(self.check_length(bits))

    def private_tensors(self, end: End) -> list[str]:
        scheme = getattr(self.coder, "scheme", None)
        own = [f"coder.scheme.{name}" for name in scheme.private_tensors(end)] if scheme else []
        return own + ["accuracy"] * (end == "station")

    def _header(self) -> dict[str, Any]:
        records = {"layout": self.layout, "link": self.link}
        records |= {"settings": self.settings, "structure": self.structure}
        dumped = {key: value and value.model_dump(mode="json") for key, value in records.items()}
        return {"scheme": self.name, **dumped}

    def _batches(self, links: int) -> list[slice]:
        size = min(LINKS_AT_ONCE, rows_per_batch(self.layout.entries // self.layout.slots, 2**22))
        return [slice(start, start + size) for start in range(0, links, size)]

    def _checked(self, values: TensorLike, leading: int, snr_db: float | None) -> Tensor:
        check_snr(snr_db)
        y, shape = as_complex(values), self.layout.shape[1:]
        if y.shape[leading:] != shape or not y.numel():
            axes = ", ".join(["link", "slot"][:leading])
            raise CsifeedError(
                f"this model takes [{axes}, receiver, antenna, subcarrier] that ends in {shape}, "
                f"not {tuple(y.shape)}"
            )
        return y

    def _check_level(self, y: Tensor, snr_db: float | None) -> None:
        if snr_db is not None or self.link.target == "channel":  # layers alone have no level
            self.training_data.check_observation(y, LEVEL_TOLERANCE_DB, None, snr_db)

    def _checked_state(self, state: State | None, end: End, links: int) -> State | None:
        if state is None:
            return None
        state = {name: as_tensor(tensor).to(self.device) for name, tensor in state.items()}
        memory = part_of(state, "known" if end == "terminal" else "after")
        shapes = [
            {n: x.shape for n, x in m.items()} for m in (memory, self.coder.cold_memory(links))
        ]
        if len(state.get(end, ())) != links or shapes[0] != shapes[1]:
            raise CsifeedError(f"the state is not one that this {end} gave for {links} links")
        return state

    def _mask(self, received: TensorLike | None, shape: tuple[int, ...]) -> Tensor:
        mask = torch.ones(shape, dtype=torch.bool) if received is None else as_tensor(received)
        if mask.shape != shape or not mask.eq(mask != 0).all():
            raise CsifeedError(f"received must be booleans of the shape {tuple(shape)}")
        return mask.to(self.device, torch.bool)

    def _noisy(self, h: Tensor, snr_db: float | None, seed: int) -> Tensor:
        return h if snr_db is None else add_noise(h, noise_variance(snr_db), seeded(seed))

    def _without_nulls(self, y: Tensor) -> Tensor:
        nulls = self.layout.nulls
        return y.index_fill(-1, torch.tensor(nulls, device=y.device), 0) if nulls else y
