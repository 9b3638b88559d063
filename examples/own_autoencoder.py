"""Your own encoder and decoder as a scheme, beside two baselines.

A script that imports this one can name "my-mlp" in a study for `cf.run_study`. To name it on the
command line too, publish it from your package:

    [project.entry-points."csifeed.schemes"]
    my-mlp = "own_autoencoder:MyMlp"
"""

import math

from torch import nn

import csifeed as cf


def encoder(shape, values):
    """`shape` is (2, antennas, taps), and `values` is what the budget holds."""
    return nn.Sequential(
        nn.Flatten(), nn.Linear(math.prod(shape), 128), nn.GELU(), nn.Linear(128, values)
    )


def decoder(shape, values):
    return nn.Sequential(nn.Linear(values, 128), nn.GELU(), nn.Linear(128, math.prod(shape)))


MyMlp = cf.autoencoder(encoder, decoder, name="my-mlp")

if __name__ == "__main__":
    training, _, test = cf.simulate("indoor", 3000, array="2x4").split()
    mine = cf.train(training, MyMlp, bits=128, window="auto", steps=400)
    cf.check_contract(mine, test)
    baselines = [cf.train(training, name, bits=128, steps=20) for name in ("pca", "tap-mixture")]
    print(cf.evaluate([mine, *baselines], test))
