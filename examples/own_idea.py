"""A researcher's own idea: a loss, a setting, a vector quantiser, pilots and a covariance."""

import math

from torch import nn

import csifeed as cf

RANK = 2  # of the covariance's factor


def mlp(inputs, width, outputs):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs)
    )


def encoder(shape, values, width):  # shape is (2, pilots, subcarriers)
    return mlp(math.prod(shape), width, values)


class Decoder(nn.Module):
    def __init__(self, shape, values, width):  # shape is (2, antennas, subcarriers)
        super().__init__()
        self.mean = mlp(values, width, math.prod(shape))
        self.factor = mlp(values, width, 2 * shape[1] * RANK)

    def forward(self, code):
        return self.mean(code), self.factor(code)


def robust_loss(target, estimate, power):
    """With a power below 1, channels that are hard to code count less."""
    return (target - estimate).square().mean((1, 2, 3)) ** power


Idea = cf.autoencoder(
    encoder,
    Decoder,
    name="my-idea",
    loss=robust_loss,
    settings={"width": 128, "power": 0.5, "optimizer": "muon", "learning_rate": 5e-3},
    quantizer=cf.VectorQuantizer(bits=6, dimension=2),
)

if __name__ == "__main__":
    training, _, test = cf.simulate("umi", 4000, array="2x4").split()
    first = cf.train(training, Idea, bits=[12, 24], pilots=4, width=64, steps=100)
    mine = cf.train(training, start=first, steps=300)
    cf.check_contract(mine, test)
    rival = cf.train(training, "dft", bits=[12, 24], pilots=4, steps=5)
    print(cf.evaluate([rival, mine], test, users=3, snr_db=15, groups=100))
