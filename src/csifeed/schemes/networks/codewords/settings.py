"""What users ask of every codeword scheme, and what its fit decides."""

from typing import Literal

from csifeed.schemes.networks.codewords.alignment import AlignmentBits
from csifeed.schemes.shared.window import ValueSettings, ValueStructure
from csifeed.training.loop import Optimizer


class CodewordSettings(ValueSettings):
    swapping: bool = False
    align: bool = False  # send the strongest delay, beam, polarisation and phase apart
    mirror: bool = False  # also train on mirror images, where the data has that symmetry
    optimizer: Optimizer = "adam"


class WarmSettings(CodewordSettings):
    # "warm" starts from the best linear form of the network; "paper" trains as published.
    recipe: Literal["warm", "paper"] = "warm"


class StrongSettings(CodewordSettings):
    """With all that makes a network learn quickly."""

    align: bool = True
    mirror: bool = True
    optimizer: Optimizer = "muon"


class CodewordStructure(ValueStructure):
    alignment: AlignmentBits | None = None
    uniform: bool = False  # Release 20's quantiser in place of Lloyd's
