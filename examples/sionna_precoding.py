"""csifeed's precoders on Sionna's tensors."""

from sionna.phy import config
from sionna.phy.channel import GenerateFlatFadingChannel
from sionna.phy.mimo import rzf_precoding_matrix

import csifeed as cf

config.seed = 0
noise_variance = 0.1
# Sionna's [..., receive antenna, transmit antenna] is our [..., user, antenna].
h = GenerateFlatFadingChannel(num_tx_ant=4, num_rx_ant=4)(2000)

# Sionna gives each user power 1, and csifeed's total is 1.
theirs = rzf_precoding_matrix(h, alpha=4 * noise_variance) / 4**0.5
ours = cf.precoding.wmmse(h, noise_variance)
for name, v in (("Sionna's RZF", theirs), ("csifeed's WMMSE", ours)):
    print(f"{name}: {cf.sum_rate(h, v, noise_variance).mean():.2f} bit/s/Hz")
