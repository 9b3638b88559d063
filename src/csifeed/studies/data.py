"""A study's channels: made once, kept in the cache, and opened by every job."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from csifeed.channels.containers import files_in
from csifeed.channels.dataset import Channels
from csifeed.channels.file import is_channel_file
from csifeed.channels.loading import load_channels
from csifeed.channels.simulation import simulate
from csifeed.errors import CsifeedError
from csifeed.studies.cache import Cache, digest_of, key_of
from csifeed.studies.study_file import Data, Source, Split


@dataclass(frozen=True)
class StudyData:
    """Paths and keys only, so that it can travel to a cluster's workers."""

    training_file: Path
    test_file: Path | None
    split: Split
    training_key: str
    test_key: str

    @lru_cache(maxsize=1)  # noqa: B019 (one study's data at a time)
    def open(self) -> tuple[Channels, Channels | None, Channels]:
        """Training, validation and test channels. With no validation part, a fit holds one back."""
        channels = Channels.open(self.training_file)
        if self.test_file is not None:
            return channels, None, Channels.open(self.test_file).scaled_like(channels.layout)
        training, validation, test = channels.split(**self.split.model_dump())
        return training, validation, test


def prepare(data: Data, folder: Path, cache: Cache) -> StudyData:
    """Simulate or import the sources. Relative paths start at the study file's `folder`."""
    if data.source is not None:
        file, key = _stored(data.source, folder, cache, seed=0)
        return StudyData(file, None, data.split, *[key_of(key, data.split.model_dump())] * 2)
    assert data.train is not None and data.test is not None
    file, key = _stored(data.train, folder, cache, seed=0)
    like = Channels.open(file)
    test_file, test_key = _stored(data.test, folder, cache, seed=1, like=like)
    return StudyData(file, test_file, data.split, key, test_key)


def _stored(
    source: Source, folder: Path, cache: Cache, seed: int, like: Channels | None = None
) -> tuple[Path, str]:
    options: dict[str, Any] = dict(source.model_extra or {})
    if (preset := source.preset) is not None:
        options = {"seed": seed} | options
        key = key_of(preset, options)
        file = cache.fetch("data", key, ".h5", lambda out, _: simulate(preset, out=out, **options))
        return file, key
    assert source.path is not None
    path = folder / source.path.expanduser()
    if not path.exists():
        raise CsifeedError(f"{path}: no such file")
    contents = digest_of(files_in(path) if path.is_dir() else [path])
    if path.is_file() and is_channel_file(path) and not options:
        return path.resolve(), key_of(contents)
    key = key_of(contents, options, like and like.layout.model_dump())
    options = {"like": like} | options
    file = cache.fetch("data", key, ".h5", lambda out, _: load_channels(path, **options).save(out))
    return file, key
