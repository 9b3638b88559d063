"""Training the feedback of links, and building it from a file's header."""

from collections.abc import Mapping
from typing import Any

import torch

from csifeed.channels.identity import row_keys
from csifeed.channels.layout import LinkLayout
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.links.apart import Apart, Standard
from csifeed.links.coder import RowCoder
from csifeed.links.feedback import Feedback
from csifeed.links.joint.scheme import LayerMixture
from csifeed.links.settings import LINK_KEYS, LinkSettings
from csifeed.schemes.base import Scheme, Settings
from csifeed.schemes.factory import configure, hold_back
from csifeed.schemes.mixtures.taps.scheme import TapSettings
from csifeed.schemes.nr.ports import Codebook
from csifeed.schemes.registry import scheme_class, scheme_names
from csifeed.schemes.training_data import TrainingData
from csifeed.training.run import TrainingRun

Family = type[Scheme] | type[LayerMixture]


def configure_links(
    scheme: str | type[Scheme] | None, settings: Mapping[str, Any]
) -> tuple[Family, Settings, LinkSettings]:
    """As `configure`, with the settings that every scheme has on links apart."""
    given = {key: value for key, value in settings.items() if value is not None}
    link = LinkSettings.parse(
        {k: v for k, v in given.items() if k in (*LINK_KEYS, "bits")}, "links"
    )
    own = {key: value for key, value in given.items() if key not in LINK_KEYS}
    if scheme == LayerMixture.name or (scheme is None and "pilots" not in own):
        return LayerMixture, TapSettings.parse(own, LayerMixture.name), link
    family, parsed = configure(scheme, own)
    if link.memory:
        raise CsifeedError(f"{family.name} has no memory; {LayerMixture.name} has")
    return family, parsed, link


def fit_feedback(
    family: Family,
    settings: Settings,
    link: LinkSettings,
    links: Links,
    validation: Links | None,
    run: TrainingRun,
) -> Feedback:
    if not len(links) or (validation is not None and not len(validation)):
        raise CsifeedError("there are no links to train or to validate on")
    seen = [row_keys(x) for x in (links, validation) if x is not None and family.learns]
    training_data = TrainingData.of(links)
    if validation is None:
        links, validation = hold_back(links, run.seed) if family.learns else (links, links)
    for part in (links, validation.scaled_like(links.layout)):
        link.check(part.layout)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.seed)
        coder = _coder_type(family).fit(family, settings, link, links, validation, run)
    feedback = Feedback(links.layout, link, coder).to(run.device).eval().requires_grad_(False)
    feedback.accuracy.fit(coder, validation, link)
    feedback.trained_on = torch.cat([feedback.trained_on.cpu(), *seen]).unique().to(run.device)
    feedback.training_data = training_data.replace(
        warnings=links.warnings, curves=tuple(run.curves)
    )
    return feedback


def empty_feedback(header: Mapping[str, Any], what: str) -> Feedback:
    layout, link = (
        LinkLayout.parse(header["layout"], what),
        LinkSettings.parse(header["link"], what),
    )
    name = header["scheme"]
    # `Apart` refuses a name that is not known here.
    family = scheme_class(name) if name in scheme_names() else Scheme
    coder_type = LayerMixture if name == LayerMixture.name else _coder_type(family)
    return Feedback(layout, link, coder_type.empty(layout, link, header, what))


def _coder_type(family: Family) -> type[RowCoder]:
    if issubclass(family, LayerMixture):
        return family
    return Standard if issubclass(family, Codebook) else Apart
