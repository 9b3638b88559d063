"""Training a model further."""

import copy
from typing import Any, TypeVar

import torch

from csifeed.channels.identity import row_keys
from csifeed.errors import CsifeedError
from csifeed.links.apart import Apart, training_rows
from csifeed.links.feedback import Feedback
from csifeed.schemes.base import Scheme
from csifeed.schemes.factory import hold_back
from csifeed.schemes.model import End
from csifeed.training.run import TrainingRun

Trained = TypeVar("Trained", bound=Scheme | Feedback)


def trained_further(
    start: Trained, data: Any, validation: Any, run: TrainingRun, end: End | None = None
) -> Trained:
    """A copy of the model, with one `end` or both trained on. It keeps its front end and shape."""
    model: Any = copy.deepcopy(start).to(run.device)
    if isinstance(model, Feedback) and not isinstance(model.coder, Apart):
        raise CsifeedError(f"{model.name} is fitted as a whole; only a network is trained further")
    sets = [model.on_scale(part) for part in (data, validation) if part is not None]
    if not all(map(len, sets)):
        raise CsifeedError("there are no channels to train or to validate on")
    seen = [row_keys(part).to(run.device) for part in sets]
    training, held_back = hold_back(sets[0], run.seed) if validation is None else sets
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.seed)
        if isinstance(start, Scheme):
            model.retrain(end, training, held_back, run)
            if end is None:  # a part keeps the tensors that its other end has
                model.measured_errors = None
        else:
            rows = (training_rows(links, model.link) for links in (training, held_back))
            model.coder.scheme.retrain(end, *rows, run)
            model.accuracy.fit(model.coder, held_back, model.link)
    model.trained_on = torch.cat([model.trained_on, *seen]).unique()
    known = model.training_data
    model.training_data = known.replace(curves=(*known.curves, *run.curves))
    return model
