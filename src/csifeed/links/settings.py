"""What a user asks of the feedback on links, whatever its scheme."""

from typing import Literal

from pydantic import Field, PositiveInt

from csifeed.channels.layout import Layout, LinkLayout
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Settings


class LinkSettings(Settings):
    """`bits` are those of all layers together."""

    rank: PositiveInt = 1
    target: Literal["layers", "channel"] = "layers"
    memory: bool = False  # both ends use past reports
    horizon: int = Field(0, ge=0, le=100)  # a report is about the channel so many periods later
    predictor: Literal["autoregressive", "hold"] = "autoregressive"

    @property
    def predicts(self) -> bool:
        return self.horizon > 0 and self.predictor != "hold"

    def rows(self, layout: LinkLayout) -> int:
        return self.rank if self.target == "layers" else layout.receivers

    def row_layout(self, layout: LinkLayout) -> Layout:
        if self.target == "layers":
            return layout.of_layers
        return layout.of_snapshots.replace(normalize="dataset")

    def check(self, layout: LinkLayout) -> None:
        """Refuse training links on which these settings cannot be learned."""
        layout.check_rank(self.rank)
        if layout.slots < (needed := 1 + max(self.memory, self.horizon)):
            asked = f"horizon={self.horizon}" if self.horizon else "memory"
            raise CsifeedError(f"{asked} needs links of {needed} slots or more, not {layout.slots}")


LINK_KEYS = tuple(name for name in LinkSettings.model_fields if name != "bits")
