"""How many bits and pilots does a site need for 80% of the perfect-CSI sum-rate?

    python own_data.py site.mat

The file holds `H` as (antenna, user) for a line array. Use more steps for a real answer.
"""

import sys

import scipy.io

import csifeed as cf

path = sys.argv[1]
antennas = {name: shape for name, shape, _ in scipy.io.whosmat(path)}["H"][0]
channels = cf.load_channels(path, variable="H", axes="antenna,sample", array=f"1x{antennas}")
training, validation, test = channels.split()

for pilots in (antennas // 2, antennas):
    scheme = cf.train(
        training, bits=[16, 64], pilots=pilots, users=2, validation=validation, steps=20
    )
    results = cf.evaluate(scheme, test, users=2, snr_db=10)
    for point in results.select(label=scheme.label):
        share = point.metrics["percent_of_perfect"]
        enough = " is enough" * (share.low >= 80)
        print(f"{pilots} pilots, {point.bits} bits: {share.text(1)}%{enough}")
