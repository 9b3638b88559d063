"""Training a model, and loading one from its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.links.factory import configure_links, empty_feedback, fit_feedback
from csifeed.links.feedback import Feedback
from csifeed.links.joint.scheme import LayerMixture
from csifeed.links.settings import LINK_KEYS, LinkSettings
from csifeed.models.further import trained_further
from csifeed.schemes.base import Scheme, Settings
from csifeed.schemes.factory import configure, empty_model, fit_scheme
from csifeed.schemes.measured_errors import MeasuredErrors
from csifeed.schemes.training_data import TrainingData
from csifeed.storage.atomic import PathLike
from csifeed.storage.formats import MODEL
from csifeed.storage.tensor_file import read_tensors
from csifeed.training.run import TrainingRun, usable_device

Trained = Scheme | Feedback


@dataclass(frozen=True)
class Recipe:
    """A scheme's class and its checked settings. `link` is None for channels."""

    family: Any
    settings: Settings
    link: LinkSettings | None = None

    @classmethod
    def of(
        cls, scheme: str | type[Scheme] | None, settings: Mapping[str, Any], links: bool
    ) -> Self:
        if links:
            return cls(*configure_links(scheme, settings))
        for_links = [key for key in LINK_KEYS if settings.get(key) is not None]
        own = getattr(scheme, "settings_type", Settings).model_fields
        if needy := [key for key in for_links if key not in own] + [scheme] * (
            scheme == LayerMixture.name
        ):
            raise CsifeedError(
                f"{needy[0]} is for links, and the data holds channels; use simulate_links or "
                "load_links (--links)"
            )
        return cls(*configure(scheme, settings))

    def fit(self, data: Any, validation: Any, run: TrainingRun) -> Trained:
        if validation is not None and type(validation) is not type(data):
            raise CsifeedError("the training and the validation set must both be links, or neither")
        if self.link is None:
            return fit_scheme(self.family, self.settings, data, validation, run)
        return fit_feedback(self.family, self.settings, self.link, data, validation, run)


@checked
def train(
    channels: Channels | Links,
    scheme: str | type[Scheme] | None = None,
    *,
    bits: int | Sequence[int] | None = None,
    pilots: int | None = None,
    validation: Channels | Links | None = None,
    start: Scheme | Feedback | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    **settings: Any,
) -> Any:
    """Fit a scheme to `channels`; with no name, our best one for this kind of data.

    Args:
        channels: The training set. Channels give a `Scheme`, and links a `Feedback`.
        scheme: A name from docs/schemes.md, or a subclass of `Scheme`.
        bits: The report length, or several. Leave it out where the settings fix it.
        pilots: How many pilots the terminal sees. By default it sees every antenna.
        validation: Channels that choose checkpoints and settings. By default some are held back.
        start: A trained network. A copy of it is trained further, with its own settings.
        minutes: A limit on the wall-clock time.
        steps: The gradient steps of each stage. With `seed`, they repeat a fit exactly.
        settings: The scheme's own and, for links, `rank`, `target`, `memory`, `horizon` and
            `predictor`.

    Example:
        >>> cf.train(training, "pca", bits=[32, 64]).rates
        (32, 64)
    """
    run = TrainingRun.starting_now(minutes, steps, seed, device)
    links = isinstance(channels, Links)
    if start is not None:
        given = {"scheme": None if scheme == start.name else scheme, "bits": bits, "pilots": pilots}
        if named := [key for key, value in (given | settings).items() if value is not None]:
            raise CsifeedError(f"the start model decides {named[0]}; leave it out")
        return trained_further(start, channels, validation, run)
    return Recipe.of(scheme, {"bits": bits, "pilots": pilots, **settings}, links).fit(
        channels, validation, run
    )


@checked
def load_scheme(path: PathLike, device: str | torch.device = "cpu") -> Any:
    """Read a model that `save` wrote, in this release or an earlier one.

    Example:
        >>> scheme.save("model.safetensors")
        >>> cf.load_scheme("model.safetensors").fingerprint == scheme.fingerprint
        True
    """
    header, tensors = read_tensors(path, MODEL)
    return restore(empty(header, path), header, tensors, path, device)


def empty(header: Mapping[str, Any], path: PathLike) -> Trained:
    """The model that a file's header describes, without its tensors."""
    return empty_feedback(header, str(path)) if "link" in header else empty_model(header, path)


def restore(
    model: Trained,
    header: Mapping[str, Any],
    tensors: Mapping[str, torch.Tensor],
    path: PathLike,
    device: str | torch.device,
) -> Trained:
    model.trained_on = tensors["trained_on"]
    if (shapes := tensors.get("measured_errors.shapes")) is not None:
        model.measured_errors = MeasuredErrors(*shapes.shape[:2])
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise CsifeedError(f"{path} does not hold the tensors of a {model.name} model") from error
    model.training_data = TrainingData.parse(header["training"], str(path))
    model.keep_fingerprint(header["fingerprint"])
    return model.to(usable_device(device)).eval().requires_grad_(False)
