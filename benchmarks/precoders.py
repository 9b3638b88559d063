"""Each precoder beside Sionna's or its textbook form. A size counts groups of users."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import csifeed as cf
from benchmarks import textbook
from benchmarks.inputs import data_file, in_memory, make_data
from benchmarks.job import Job, apart

SNR_DB = 15.0
NOISE = 10 ** (-SNR_DB / 10)
ROBUST = ("stochastic_wmmse", "statistical_wmmse")
TRAINING, TEST = 20_000, 1600
# Data, users, and a usual number of groups.
SHAPES = (("2x4@1", 2, 50), ("2x4@1", 32, 50), ("6x8@1", 32, 20), ("16x16@1", 2, 2))
SHAPES += (("16x16@1", 32, 2),)


def usual_jobs() -> Iterator[Job]:
    apart(_make_model, "umi", TRAINING, 1000)
    yield from _jobs("umi", 8, {"one": 1, "usual": 100, "tenfold": 1000})


def shape_jobs() -> Iterator[Job]:
    for data in dict.fromkeys(data for data, _, _ in SHAPES):
        apart(_make_model, data, 1000, 30)
    for data, users, groups in SHAPES:
        yield from _jobs(data, users, {"usual": groups})


def _jobs(data: str, users: int, sizes: dict[str, int]) -> Iterator[Job]:
    for size in sizes.values():
        apart(_make_test, data, users, size)
    peers = {"mrt": ("Sionna", _sionna_mrt), "zf": ("Sionna", _sionna_zf)}
    peers |= {"rzf": ("Sionna", _sionna_rzf), "wmmse": ("textbook", textbook.wmmse)}
    peers |= dict.fromkeys(ROBUST, ("textbook stochastic", textbook.stochastic_wmmse))
    for name, (title, peer) in peers.items():
        bind = partial(_precoding, data, users, name in ROBUST)
        command = f"evaluate {data}.model --data {data}-{users}x{{size}}.h5 --users {users}"
        command += f" --groups {{size}} --snr-db {SNR_DB} --precoder {name}"
        yield Job(
            *("precode", name, f"{data}, {users} users"),
            *(partial(bind, getattr(cf.precoding, name)), command, sizes),
            peer=(title, partial(_imported, bind, peer)),
            quality=partial(_sum_rate, data, users),
        )


def _make_model(data: str, size: int, steps: int) -> None:
    make_data(data, [size, TEST])
    scheme = cf.train(in_memory(data, size), "vqvae-s", bits=40, pilots=8, steps=steps)
    scheme.save(f"{data}.model", force=True)


def _make_test(data: str, users: int, groups: int) -> None:
    test = cf.load_channels(data_file(data, TEST))[torch.arange(groups * users) % TEST]
    test.save(data_file(data, f"{users}x{groups}"), force=True)


def _channels(data: str, users: int, groups: int) -> Tensor:
    return cf.load_channels(data_file(data, f"{users}x{groups}")).h.view(groups, users, -1)


def _precoding(data: str, users: int, robust: bool, solver: Callable, groups: int) -> partial:
    """The robust precoders get the beliefs of `vqvae-s`, and the others the true channels."""
    h = _channels(data, users, groups)
    if not robust:
        return partial(solver, h, NOISE)
    scheme = cf.load_scheme(f"{data}.model")
    belief = scheme.decode(scheme.encode(scheme.observe(h.flatten(0, 1), SNR_DB)))
    return partial(solver, belief.mean.view_as(h), belief.covariance().view(*h.shape, -1), NOISE)


def _imported(bind: Callable, peer: Callable, groups: int) -> partial:
    importlib.import_module("sionna.phy.mimo")  # before the clock starts
    return bind(peer, groups)


def _sum_rate(data: str, users: int, groups: int, v: Tensor) -> float:
    v = v / torch.linalg.matrix_norm(v, keepdim=True)
    return cf.sum_rate(_channels(data, users, groups), v, NOISE).mean().item()


def _sionna_mrt(h: Tensor, noise: float) -> Tensor:
    from sionna.phy.mimo import cbf_precoding_matrix

    return cbf_precoding_matrix(h)


def _sionna_rzf(h: Tensor, noise: float) -> Tensor:
    from sionna.phy.mimo import rzf_precoding_matrix

    return rzf_precoding_matrix(h, alpha=h.shape[-2] * noise)


def _sionna_zf(h: Tensor, noise: float) -> Tensor:
    return _sionna_rzf(h, 0.0)
