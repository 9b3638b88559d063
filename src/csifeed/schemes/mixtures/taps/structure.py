"""What a fit decides about a tap coder."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from csifeed.errors import Record


class TapStructure(Record):
    components: PositiveInt
    beam_oversampling: NonNegativeInt
    grid: PositiveInt  # delays
    taps: PositiveInt
    tones: PositiveInt  # evenly spaced frequencies, on which the subcarriers lie
    profiles: PositiveInt  # the frequency profiles of a tap; with several there is one tap
    relative_delays: bool  # later delays are sent as their distance from the first
    states: Literal[1, 8]  # of the quantiser's trellis
    tries: PositiveInt = 1  # the most first labels under which a report is coded
    rounds: PositiveInt = 1  # of coding eigenvectors and turning their subbands to the result
