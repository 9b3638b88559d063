"""A study's models: trained once, and kept in the cache."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from csifeed.models.factory import Recipe, load_scheme
from csifeed.studies.running.cache import Cache, key_of
from csifeed.studies.running.code_identity import code_of
from csifeed.studies.running.study_file import Training
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)


def cached_model(
    recipe: Recipe,
    data: Callable[[], tuple[Any, Any]],
    data_key: str,
    training: Training,
    seed: int,
    cache: Cache,
    device: str,
) -> tuple[Any, str]:
    """The model, and the key of its scores. `data` gives the training and the validation set."""
    family, limits = recipe.family, {"minutes": training.minutes, "steps": training.steps}
    fitting = "csifeed.links.factory" if recipe.link else "csifeed.schemes.factory"
    settings = recipe.settings.model_dump(), recipe.link and recipe.link.model_dump()
    code = code_of(fitting, family, *family.made_of)
    key = key_of(data_key, family.name, code, settings, limits, seed, device)

    def fit(out: Path, scratch: Path) -> None:
        sets = data()
        run = TrainingRun.starting_now(training.minutes, training.steps, seed, device)
        started = time.monotonic()
        recipe.fit(*sets, replace(run, checkpoints=scratch)).save(out)
        log.info("trained in %.0f s", time.monotonic() - started)

    model = load_scheme(cache.fetch("models", key, ".safetensors", fit), device)
    # A fit by `minutes` does not repeat, so scores belong to the file and not only to its key.
    return model, key + model.fingerprint
