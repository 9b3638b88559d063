"""The precoders beside their textbook forms: `python -m benchmarks.precoders`."""

from functools import partial

import csifeed as cf
from benchmarks import textbook
from benchmarks.timing import timed

USERS, GROUPS, SNR_DB = 8, 200, 15.0


def main() -> None:
    noise = 10 ** (-SNR_DB / 10)
    scheme = cf.train(cf.simulate("umi", 20_000), "vqvae-s", bits=40, pilots=8, steps=1000)
    test = cf.simulate("umi", USERS * GROUPS, seed=1)
    belief = scheme.decode(scheme.encode(scheme.observe(test, SNR_DB)))
    h, mean = test.h.view(GROUPS, USERS, -1), belief.mean.view(GROUPS, USERS, -1)
    robust = mean, belief.covariance().unflatten(0, (GROUPS, USERS)), noise

    print(f"{GROUPS} groups of {USERS} users x 64 antennas on umi at {SNR_DB:g} dB")
    print(f"{'precoder':28} ms/group  sum-rate  speed-up")
    for peer, ours, arguments in (
        (textbook.wmmse, ["wmmse"], (h, noise)),
        (textbook.stochastic_wmmse, ["stochastic_wmmse", "statistical_wmmse"], robust),
    ):
        slow, v = timed(partial(peer, *arguments), repeats=1)
        rows = [(f"textbook {peer.__name__}", slow, v)]
        rows += [(name, *timed(partial(getattr(cf.precoding, name), *arguments))) for name in ours]
        for name, seconds, v in rows:
            rate = cf.sum_rate(h, v, noise).mean()
            print(f"{name:28} {1e3 * seconds / GROUPS:8.3f} {rate:9.3f} {slow / seconds:8.1f}x")


if __name__ == "__main__":
    main()
