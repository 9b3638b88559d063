"""csifeed's feedback and precoder in a coded Sionna OFDM link, beside its abstraction.

python examples/sionna_link.py [DROPS]
"""

import sys

import torch
from sionna.phy import config
from sionna.phy.channel import GenerateOFDMChannel, gen_single_sector_topology
from sionna.phy.channel.tr38901 import AntennaArray, UMa
from sionna.phy.mapping import Demapper, Mapper
from sionna.phy.mimo import lmmse_equalizer
from sionna.phy.nr import TBDecoder, TBEncoder
from sionna.phy.nr.utils import calculate_tb_size, decode_mcs_index
from sionna.phy.ofdm import ResourceGrid
from sionna.phy.utils import complex_normal
from sionna.sys import InnerLoopLinkAdaptation, PHYAbstraction

import csifeed as cf

DROPS = int(sys.argv[1]) if sys.argv[1:] else 20
USERS, RANK, SYMBOLS, SUBCARRIERS, CARRIER = 3, 2, 4, 144, 4e9
PDSCH = {"mcs_table_index": 2, "mcs_category": 1}
config.seed = 0

terminal = AntennaArray(1, 2, "dual", "VH", "omni", CARRIER)
station = AntennaArray(2, 4, "dual", "cross", "38.901", CARRIER)
model = UMa(CARRIER, "low", terminal, station, "downlink", False, False)
grid = ResourceGrid(1, SUBCARRIERS, 30e3)  # the channel stays the same over the symbols


def draw(drops):
    model.reset_topology()
    model.set_topology(*gen_single_sector_topology(drops, USERS, "uma", isd=200.0))
    return cf.Links.from_sionna(GenerateOFDMChannel(model, grid)(drops), array="2x4x2", subband=24)


feedback = cf.train(draw(5 * DROPS), rank=RANK, bits=120, light=True)
links = draw(DROPS)
h = links.h.view(DROPS, USERS, *links.layout.shape[1:]).movedim(-1, 1)  # [drop, subcarrier, user..]
abstraction = PHYAbstraction()
adaptation = InnerLoopLinkAdaptation(abstraction)


def delivered(order, sent, user, y, channel, noise):
    """The bits of one user's transport block that arrive. `channel` is the precoded one."""
    own = torch.arange(USERS * RANK) // RANK == user
    others = channel[..., ~own]
    disturbance = others @ others.mH + noise * torch.eye(others.shape[-2])
    symbols, variances = lmmse_equalizer(
        y, channel[..., own].expand(SYMBOLS, -1, -1, -1), disturbance.expand(SYMBOLS, -1, -1, -1)
    )
    encoder, bits = sent
    ratios = Demapper("app", "qam", order)(symbols.flatten(), variances.flatten())
    decoded, _ = TBDecoder(encoder)(ratios[None])
    return bits.numel() * bool((decoded == bits).all())


for snr_db in (0, 10, 20):
    noise = 10 ** (-snr_db / 10)
    reports = feedback.encode(feedback.observe(links, snr_db), snr_db=snr_db)
    v = feedback.decode(reports, snr_db).precoders(USERS, noise, precoder="robust_rzf")[:, 0]

    # As in a cell: SINRs, the highest MCS that meets the target, and Sionna's block errors.
    sinrs = cf.irc_sinrs(h, v.unflatten(-1, (USERS, RANK)), noise)[:, None].expand(
        -1, SYMBOLS, -1, -1, -1
    )
    mcs = adaptation(sinr=sinrs, **PDSCH)
    abstracted = sum(abstraction(mcs, sinr=sinrs, **PDSCH)[0].sum() for _ in range(20)) / 20

    coded = 0
    for drop in range(DROPS):
        orders, rates = decode_mcs_index(mcs[drop], 2, is_pusch=False)
        blocks, streams = [], []
        for order, rate in zip(orders.tolist(), rates.tolist(), strict=True):
            length = SYMBOLS * SUBCARRIERS * RANK * order
            size = int(calculate_tb_size(order, rate, num_coded_bits=length)[0])
            encoder = TBEncoder(size, length, rate, order, RANK, channel_type="PDSCH")
            bits = torch.randint(2, (1, encoder.k), generator=config.torch_rng()).float()
            blocks.append((encoder, bits))
            streams.append(Mapper("qam", order)(encoder(bits)).view(SYMBOLS, SUBCARRIERS, RANK))
        x = torch.cat(streams, -1)[..., None]
        for user in range(USERS):
            channel = h[drop, :, user] @ v[drop]
            y = (channel @ x)[..., 0]
            y = y + noise**0.5 * complex_normal(y.shape)
            coded += delivered(int(orders[user]), blocks[user], user, y, channel, noise)
    elements = DROPS * SYMBOLS * SUBCARRIERS
    coded, abstracted = coded / elements, abstracted / elements
    print(f"{snr_db} dB: coded {coded:.2f}, abstracted {abstracted:.2f} bit/s/Hz")
