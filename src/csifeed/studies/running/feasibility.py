"""Refusing a study that could be trained but not scored, before any training."""

from typing import Any

import torch

from csifeed.channels.identity import row_keys
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import check_pilots
from csifeed.models.factory import Recipe
from csifeed.schemes.base import Scheme
from csifeed.schemes.training_data import TrainingData
from csifeed.studies.running.jobs import Job
from csifeed.studies.running.study_file import Study
from csifeed.studies.scoring.link_trial import scored_slots
from csifeed.studies.scoring.sampling import deal_blocks


def check_feasible(study: Study, jobs: list[Job], training: Any, test: Any) -> None:
    links = isinstance(test, Links)
    recipes = [Recipe.of(job.scheme, job.settings or {}, links) for job in jobs if job.scheme]
    families = {recipe.family for recipe in recipes}
    for link in (recipe.link for recipe in recipes if recipe.link):
        link.check(training.layout)
        scored_slots(test.layout.slots, link.horizon, 0)
    if links and study.sweep.array:
        raise CsifeedError("sweep.array: a model for links serves only its own array")
    deal_blocks(len(test), max(study.sweep.users, default=1))
    for job in jobs:
        check_pilots((job.settings or {}).get("pilots"), test.array)
    if test.kind == "eigenvector" and (study.metric or "").endswith("_db"):
        raise CsifeedError(f"eigenvectors have no {study.metric}; use the metric sgcs")
    for array in (array for array in study.sweep.array if array != test.array):
        if test[:1].subarray(array.rows, array.columns).array != array:
            raise CsifeedError(f"sweep.array: {array} is no part of the data's array {test.array}")
        for family in families:
            if family.for_array is Scheme.for_array:
                raise CsifeedError(f"sweep.array: a {family.name} model serves only its own array")
    if not links:
        TrainingData.of(training).check_set(test)
    learns = any(family.learns for family in families)
    if learns and (seen := int(torch.isin(row_keys(test), row_keys(training)).sum())):
        raise CsifeedError(
            f"{seen} of {len(test)} test channels are also training channels; use another file or "
            "seed, or split by a group"
        )
