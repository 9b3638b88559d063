"""Refusing a study that could be trained but not scored, before any training."""

import torch

from csifeed.channels.dataset import Channels
from csifeed.channels.identity import row_keys
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import check_pilots
from csifeed.schemes.base import Scheme
from csifeed.schemes.registry import scheme_class
from csifeed.schemes.training_data import TrainingData
from csifeed.studies.running.jobs import Job
from csifeed.studies.running.study_file import Study
from csifeed.studies.scoring.sampling import deal_blocks


def check_feasible(study: Study, jobs: list[Job], training: Channels, test: Channels) -> None:
    families = {scheme_class(job.scheme) for job in jobs if job.scheme}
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
    TrainingData.of(training).check_set(test)
    learns = any(family.learns for family in families)
    if learns and (seen := int(torch.isin(row_keys(test), row_keys(training)).sum())):
        raise CsifeedError(
            f"{seen} of {len(test)} test channels are also training channels; use another file or "
            "seed, or split by a group"
        )
