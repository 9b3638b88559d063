"""What users ask of the three autoencoders, and what their fit decides."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from csifeed.coding.codeword_quantizers import MOST_BITS
from csifeed.estimation.pilots import PilotChoice
from csifeed.schemes.base import Settings, Structure
from csifeed.training.loop import Optimizer


class AutoencoderSettings(Settings):
    pilots: PositiveInt | None = None
    pilot_rows: PilotChoice = "strongest"
    latent: Annotated[int, Field(ge=1, le=4096)] | None = None
    backbone: Literal["dense", "paper"] = "dense"
    width: int = Field(128, ge=1, le=4096)
    # Sum-rate ignores a channel's common phase. The paper keeps it.
    phase: Literal["remove", "keep"] = "remove"
    mirror: bool = False
    optimizer: Optimizer = "adam"
    graph: bool = False  # end with a graph-network precoder, trained with all else on the sum-rate
    users: int = Field(8, ge=1, le=64)  # of the groups that it trains on

    @property
    def fix_length(self) -> bool:
        return True


class VqVaeSettings(AutoencoderSettings):
    levels: Annotated[int, Field(ge=2, le=2**MOST_BITS)] | None = None
    dimension: int = Field(1, ge=1, le=64)  # of the embedding's entries

    @field_validator("levels")
    @classmethod
    def _whole_bits(cls, levels: int | None) -> int | None:
        if levels is not None and levels.bit_count() != 1:
            raise ValueError("must be a power of two")
        return levels

    @property
    def fix_length(self) -> bool:
        return self.latent is not None and self.levels is not None


class StatisticalSettings(VqVaeSettings):
    # The loss adds this noise to the target and to C. Without it the latent is spent on weak
    # directions that no precoder uses.
    floor: PositiveFloat = 0.3


class LatentStructure(Structure):
    latent: PositiveInt
    levels: PositiveInt | None = None  # None for floats
