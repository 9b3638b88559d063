"""Every public name has a docstring, whose example runs."""

import doctest
from pathlib import Path

import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.schemes.registry import BUILT_IN, scheme_class

PUBLIC = {name: getattr(cf, name) for name in cf.__all__ if name != "precoding"}
PUBLIC |= {name: getattr(cf.precoding, name) for name in cf.precoding.__all__}
PUBLIC |= {name: scheme_class(name) for name in ("tap-mixture", "pilot-mixture")}


@pytest.fixture(scope="module")
def names():
    channels = cf.simulate("outdoor", 400, array="2x4", subcarriers=12)
    training, test = channels[:300], channels[300:]
    modules = {"cf": cf, "np": np, "torch": torch, "Path": Path}
    return modules | {
        "training": training,
        "test": test,
        "scheme": cf.train(training, "pca", bits=64),
    }


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, dict(names), name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


def test_every_scheme_says_what_it_is():
    assert not [name for name in BUILT_IN if not scheme_class(name).__doc__]
