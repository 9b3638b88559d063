"""The contract as checks, for our tests and for those of other people's schemes."""

import tempfile
from pathlib import Path

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.links.contract import check_feedback
from csifeed.models.factory import Trained, load_scheme
from csifeed.schemes.base import Scheme
from csifeed.schemes.contract import check_scheme


@checked
def check_contract(scheme: Trained, test: Channels | Links) -> None:
    """Raise AssertionError unless the scheme keeps the rules of docs/conventions.md on `test`.

    Reports must have their length, depend on the channel, decode alike alone, in a batch and after
    saving, and give a sound belief for any bits. On links they must also be causal, survive lost
    reports, and go on alike from a saved state.

    Example:
        >>> cf.check_contract(scheme, test)
    """
    test.scaled_like(scheme.layout)
    with tempfile.TemporaryDirectory() as folder:
        scheme.save(Path(folder) / "model")
        loaded = load_scheme(Path(folder) / "model", scheme.device)
    if isinstance(scheme, Scheme) and isinstance(test, Channels):
        check_scheme(scheme, loaded, test)
    elif not isinstance(scheme, Scheme) and isinstance(test, Links):
        check_feedback(scheme, loaded, test)
