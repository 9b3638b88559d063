"""csifeed's feedback and precoder in a coded Sionna OFDM link, beside its abstraction.

python examples/sionna_link.py [DROPS]
"""

import sys
from functools import cache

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
from sionna.sys import EESM, InnerLoopLinkAdaptation, OuterLoopLinkAdaptation, PHYAbstraction

import csifeed as cf

DROPS = int(sys.argv[1]) if sys.argv[1:] else 50
# Code blocks are as long as in a cell. For short ones, Sionna's tables are optimistic.
USERS, RANK, SYMBOLS, SUBCARRIERS, CARRIER = 3, 2, 10, 288, 4e9
PDSCH = {"mcs_table_index": 2, "mcs_category": 1}
config.seed = 0

terminal = AntennaArray(1, 2, "dual", "VH", "omni", CARRIER)
station = AntennaArray(2, 4, "dual", "cross", "38.901", CARRIER)
model = UMa(CARRIER, "low", terminal, station, "downlink", False, False)
grid = ResourceGrid(1, SUBCARRIERS, 30e3)  # the channel stays the same over the symbols


def draw(drops):
    model.reset_topology()
    model.set_topology(*gen_single_sector_topology(drops, USERS, "uma", isd=200.0))
    return cf.Links.from_sionna(GenerateOFDMChannel(model, grid)(drops), array="2x4x2", subband=48)


feedback = cf.train(draw(5 * DROPS), rank=RANK, bits=120, light=True)
links = draw(DROPS)
h = links.h.view(DROPS, USERS, *links.layout.shape[1:]).movedim(-1, 1)  # [drop, subcarrier, user..]
abstraction, effective = PHYAbstraction(), EESM()
inner_loop = InnerLoopLinkAdaptation(abstraction)


class OuterLoop:
    """As in a cell, the MCS follows the SINRs and the earlier block errors."""

    def __init__(self, runs):
        self.loop = OuterLoopLinkAdaptation(abstraction, USERS, batch_size=runs)
        self.acknowledged, self.bits = torch.full((runs, USERS), -1), 0.0

    def choose(self, sinrs):
        sinrs = sinrs.expand(len(self.acknowledged), SYMBOLS, -1, -1, -1)
        elements = (sinrs > 0).sum((1, 2, 4))
        guess = inner_loop(sinr=sinrs, **PDSCH)
        mcs = self.loop(elements, self.acknowledged, effective(sinrs, guess, **PDSCH), **PDSCH)
        return mcs, sinrs

    def count(self, bits):
        self.acknowledged = (bits > 0).int()
        self.bits += bits.sum().item() / len(bits)


@cache
def coder(mcs, layers):
    order, rate = (x.item() for x in decode_mcs_index(mcs, 2, is_pusch=False))
    length = SYMBOLS * SUBCARRIERS * layers * order
    size = int(calculate_tb_size(order, rate, num_coded_bits=length)[0])
    encoder = TBEncoder(size, length, rate, order, layers, channel_type="PDSCH")
    return encoder, Mapper("qam", order), Demapper("app", "qam", order), TBDecoder(encoder)


def coded_blocks(h, v, mcs, noise):
    """The bits of each user's transport block that arrive, in one drop."""
    sent = v.any(0).any(0)  # a report may leave a weak layer out
    v, owners = v[..., sent], torch.arange(USERS).repeat_interleave(RANK)[sent]
    coders = [coder(int(mcs[user]), int((owners == user).sum())) for user in range(USERS)]
    blocks, streams, arrived = [], [], []
    for encoder, mapper, *_ in coders:
        blocks.append(torch.randint(2, (1, encoder.k), generator=config.torch_rng()).float())
        streams.append(mapper(encoder(blocks[-1])).view(SYMBOLS, SUBCARRIERS, -1))
    x = torch.cat(streams, -1)[..., None]
    for user, (*_, demapper, decoder) in enumerate(coders):
        channel = (h[:, user] @ v).expand(SYMBOLS, -1, -1, -1)
        y = (channel @ x)[..., 0] + noise**0.5 * complex_normal(channel.shape[:3])
        others = channel[..., owners != user]
        disturbance = others @ others.mH + noise * torch.eye(others.shape[-2])
        symbols, variances = lmmse_equalizer(y, channel[..., owners == user], disturbance)
        decoded, _ = decoder(demapper(symbols.flatten(), variances.flatten())[None])
        arrived.append(decoded.numel() * decoded.equal(blocks[user]))
    return torch.tensor([arrived])


for snr_db in (0, 5, 10, 20):
    noise = 10 ** (-snr_db / 10)
    reports = feedback.encode(feedback.observe(links, snr_db), snr_db=snr_db)
    v = feedback.decode(reports, snr_db).precoders(USERS, noise, precoder="robust_rzf")[:, 0]

    coded, abstracted = OuterLoop(1), OuterLoop(4)
    for drop, sinrs in enumerate(cf.irc_sinrs(h, v.unflatten(-1, (USERS, RANK)), noise)):
        coded.count(coded_blocks(h[drop], v[drop], coded.choose(sinrs)[0][0], noise))
        mcs, expanded = abstracted.choose(sinrs)
        abstracted.count(abstraction(mcs, sinr=expanded, **PDSCH)[0])
    rates = [loop.bits / (DROPS * SYMBOLS * SUBCARRIERS) for loop in (coded, abstracted)]
    print(f"{snr_db} dB: coded {rates[0]:.2f}, abstracted {rates[1]:.2f} bit/s/Hz")
