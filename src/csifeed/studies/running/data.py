"""A study's channels: made once, kept in the cache, and opened by every job."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, cast

from csifeed.channels.dataset import Channels
from csifeed.channels.file import is_channel_file
from csifeed.channels.links import Links
from csifeed.channels.readers.containers import files_in
from csifeed.channels.readers.link_loading import load_links
from csifeed.channels.readers.loading import load_channels
from csifeed.channels.sets import ChannelSet
from csifeed.channels.simulation.drawing import simulate, simulate_links
from csifeed.errors import CsifeedError
from csifeed.studies.running.cache import Cache, digest_of, key_of
from csifeed.studies.running.code_identity import code_of
from csifeed.studies.running.study_file import Source, Split, Study


@dataclass(frozen=True)
class StudyData:
    """Paths and keys only, so that it can travel to a cluster's workers."""

    training_file: Path
    test_file: Path | None
    split: Split | None  # of the training file
    training_key: str
    test_key: str
    links: bool = False
    # The same study on the test links of each speed and period that it sweeps.
    moving: tuple[tuple[float | None, float | None, "StudyData"], ...] = ()

    @lru_cache(maxsize=1)  # noqa: B019 (one study's data at a time)
    def open(self) -> tuple[Any, Any, Any]:
        """Training, validation and test channels. With no validation part, a fit holds one back."""
        kind: Any = Links if self.links else Channels
        training, validation, test = kind.open(self.training_file), None, None
        if self.split is not None and self.split.last_groups:
            training, test = _split_off(training, self.split.last_groups)
        elif self.split is not None:
            training, validation, test = training.split(
                **self.split.model_dump(exclude={"last_groups"})
            )
        if self.test_file is not None:
            test = kind.open(self.test_file)
            test.name = f"the test {kind.__name__.lower()}"
            test = test.scaled_like(training.layout)
            test.check_copies(training)
        assert test is not None
        return training, validation, test


def _split_off(channels: ChannelSet, count: int) -> tuple[ChannelSet, ChannelSet]:
    """The groups with the highest labels are the test set."""
    if channels.groups is None or len(numbers := channels.groups.unique()) <= count:
        raise CsifeedError(
            f"split.last_groups = {count} needs a `group` with more values than that"
        )
    late = channels.groups >= numbers[-count]
    training, test = channels[~late], channels[late]
    test.check_copies(training)
    return training, test


def prepare(study: Study, folder: Path, cache: Cache, other_test: Path | None = None) -> StudyData:
    """Simulate or import the sources. Relative paths start at the study file's `folder`.

    `other_test` is scored in place of the study's own test channels, and changes no model.
    """
    data, sweep, links = study.data, study.sweep, study.on_links(folder)
    source = data.source or data.train
    assert source is not None
    file, key = _stored(source, links, folder, cache, seed=0)
    split = data.split if data.source else None
    key = key_of(key, split and split.model_dump())
    test = data.test if other_test is None else _read_like(data.test or source, other_test)
    if test is None:
        return StudyData(file, None, split, key, key, links)
    like = (Links if links else Channels).open(file)

    def tested_on(speed_kmh: float | None, period_ms: float | None) -> StudyData:
        motion = {"speed_kmh": speed_kmh, "period_ms": period_ms}
        changed = test.replace(
            **{name: value for name, value in motion.items() if value is not None}
        )
        test_file, test_key = _stored(changed, links, folder, cache, seed=1, like=like)
        return StudyData(file, test_file, split, key, test_key, links)

    if not (sweep.speed_kmh or sweep.period_ms):
        return tested_on(None, None)
    if other_test is not None:
        raise CsifeedError("another test file has no speed_kmh or period_ms to sweep")
    speeds, periods = (
        cast(list, values) or [None] for values in (sweep.speed_kmh, sweep.period_ms)
    )
    motions = product(speeds, periods)
    moving = tuple((speed, period, tested_on(speed, period)) for speed, period in motions)
    return replace(moving[0][2], moving=moving)


def _read_like(source: Source, path: Path) -> Source:
    """A foreign file is read with the options of the one that it stands in for."""
    foreign = source.path is not None and not (path.is_file() and is_channel_file(path))
    return Source(path=path, **(source.model_extra or {} if foreign else {}))


def _stored(
    source: Source,
    links: bool,
    folder: Path,
    cache: Cache,
    seed: int,
    like: ChannelSet | None = None,
) -> tuple[Path, str]:
    options: dict[str, Any] = dict(source.model_extra or {})
    if (preset := source.preset) is not None:
        options = {"seed": seed} | options
        key = key_of(preset, links, options, code_of("csifeed.channels.simulation.drawing"))
        draw: Any = simulate_links if links else simulate
        file = cache.fetch("data", key, ".h5", lambda out, _: draw(preset, out=out, **options))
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
        links,
        code_of("csifeed.channels.readers.link_loading"),
        like and (like.layout.model_dump(), like.conventions),
    )
    options = {"like": like} | options
    load: Any = load_links if links else load_channels
    file = cache.fetch("data", key, ".h5", lambda out, _: load(path, **options).save(out))
    return file, key
