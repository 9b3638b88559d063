"""A study's channels: made once, kept in the cache, and opened by every job."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from csifeed.channels.dataset import Channels
from csifeed.channels.file import is_channel_file
from csifeed.channels.readers.containers import files_in
from csifeed.channels.readers.loading import load_channels
from csifeed.channels.simulation.drawing import simulate
from csifeed.errors import CsifeedError
from csifeed.studies.running.cache import Cache, digest_of, key_of
from csifeed.studies.running.code_identity import code_of
from csifeed.studies.running.study_file import Data, Source, Split


@dataclass(frozen=True)
class StudyData:
    """Paths and keys only, so that it can travel to a cluster's workers."""

    training_file: Path
    test_file: Path | None
    split: Split | None  # of the training file
    training_key: str
    test_key: str

    @lru_cache(maxsize=1)  # noqa: B019 (one study's data at a time)
    def open(self) -> tuple[Channels, Channels | None, Channels]:
        """Training, validation and test channels. With no validation part, a fit holds one back."""
        training, validation, test = Channels.open(self.training_file), None, None
        if self.split is not None and self.split.last_groups:
            training, test = _split_off(training, self.split.last_groups)
        elif self.split is not None:
            training, validation, test = training.split(
                **self.split.model_dump(exclude={"last_groups"})
            )
        if self.test_file is not None:
            test = Channels.open(self.test_file)
            test.name = "the test channels"
            test = test.scaled_like(training.layout)
            test.check_copies(training)
        assert test is not None
        return training, validation, test


def _split_off(channels: Channels, count: int) -> tuple[Channels, Channels]:
    """The groups with the highest labels are the test set."""
    if channels.groups is None or len(numbers := channels.groups.unique()) <= count:
        raise CsifeedError(
            f"split.last_groups = {count} needs a `group` with more values than that"
        )
    late = channels.groups >= numbers[-count]
    training, test = channels[~late], channels[late]
    test.check_copies(training)
    return training, test


def prepare(data: Data, folder: Path, cache: Cache, other_test: Path | None = None) -> StudyData:
    """Simulate or import the sources. Relative paths start at the study file's `folder`.

    `other_test` is scored in place of the study's own test channels, and changes no model.
    """
    source = data.source or data.train
    assert source is not None
    file, key = _stored(source, folder, cache, seed=0)
    split = data.split if data.source else None
    key = key_of(key, split and split.model_dump())
    test = data.test if other_test is None else _read_like(data.test or source, other_test)
    if test is None:
        return StudyData(file, None, split, key, key)
    test_file, test_key = _stored(test, folder, cache, seed=1, like=Channels.open(file))
    return StudyData(file, test_file, split, key, test_key)


def _read_like(source: Source, path: Path) -> Source:
    """A foreign file is read with the options of the one that it stands in for."""
    foreign = source.path is not None and not (path.is_file() and is_channel_file(path))
    return Source(path=path, **(source.model_extra or {} if foreign else {}))


def _stored(
    source: Source, folder: Path, cache: Cache, seed: int, like: Channels | None = None
) -> tuple[Path, str]:
    options: dict[str, Any] = dict(source.model_extra or {})
    if (preset := source.preset) is not None:
        options = {"seed": seed} | options
        key = key_of(preset, options, code_of("csifeed.channels.simulation.drawing"))
        file = cache.fetch("data", key, ".h5", lambda out, _: simulate(preset, out=out, **options))
        return file, key
    assert source.path is not None
    path = folder / source.path.expanduser()
    if not path.exists():
        raise CsifeedError(f"{path}: no such file")
    contents = digest_of(files_in(path) if path.is_dir() else [path])
    if path.is_file() and is_channel_file(path) and not options:
        return path.resolve(), key_of(contents)
    key = key_of(
        contents,
        options,
        code_of("csifeed.channels.readers.loading"),
        like and (like.layout.model_dump(), like.conventions),
    )
    options = {"like": like} | options
    file = cache.fetch("data", key, ".h5", lambda out, _: load_channels(path, **options).save(out))
    return file, key
