import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from csifeed.coding.bitfields import as_floats, float_fields, pack, unpack
from csifeed.coding.components import Components
from csifeed.coding.entropy import TOTAL, Reader, Writer, code_lengths, integer_counts, table_model
from csifeed.coding.entropy_quantizer import EntropyQuantizer, place
from csifeed.coding.quantizers import lloyd, nearest
from csifeed.tensors import complex_normal, seeded


@given(st.lists(st.integers(0, 32), min_size=1, max_size=12))
def test_fields_are_written_most_significant_first(widths):
    values = torch.stack([torch.randint(2**w, (3,), generator=seeded(w)) for w in widths], 1)
    bits = pack(values, widths)
    text = "".join(f"{v:032b}"[32 - w :] for v, w in zip(values[0].tolist(), widths, strict=True))
    assert "".join(map(str, bits[0].int().tolist())) == text
    assert unpack(bits, widths).equal(values)


def test_floats_are_ieee_754():
    assert float_fields(torch.tensor([-2.5])).item() == 0xC0200000
    assert as_floats(torch.tensor([0xC0200000, 0x7FC00000])).tolist() == [-2.5, 0]


@pytest.mark.parametrize(("count", "published"), [(2, 0.3634), (4, 0.1175), (16, 0.009497)])
def test_lloyd_reaches_maxs_gaussian_distortions(count, published):
    values = torch.randn(1, 200_000, generator=seeded(0))
    levels = lloyd(values, count)
    error = (values - levels.gather(1, nearest(values, levels))).square().mean()
    assert error == pytest.approx(published, rel=0.02)


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(1, 400), st.integers(2, 40))
def test_a_message_fits_within_a_bit_of_its_information(seed, length, alphabet):
    weights = torch.rand(alphabet, generator=seeded(seed)) ** 6 + 1e-9
    counts = integer_counts(weights)
    assert counts.sum() == TOTAL and counts.min() >= 1
    symbols = torch.multinomial(weights, length, True, generator=seeded(seed))
    information = (24 - counts.double().log2())[symbols].sum().item()
    model, writer = table_model(counts), Writer()
    writer.put(symbols.int().numpy(), model)
    assert writer.finish(math.ceil(information + 0.2)) is not None
    for bits in range(max(1, math.floor(information) - 2), math.ceil(information) + 70, 3):
        if (message := writer.finish(bits)) is not None:
            assert len(message) == bits
            assert Reader(message).get_many(model, length, -1).tolist() == symbols.tolist()


def test_the_stream_is_the_interval_of_the_integer_table():
    """Quarters make arithmetic coding a plain binary fraction, on any machine."""
    writer = Writer()
    writer.put(np.array([2, 0, 3, 1], np.int32), table_model(integer_counts(torch.ones(4))))
    assert "".join(map(str, writer.finish(8))) == "10001101"


@pytest.mark.parametrize(("states", "gap_db"), [(1, 1.8), (8, 1.0)])
@pytest.mark.parametrize("scale", [-2, 6, 15, 16, 41])
def test_the_quantizer_is_near_the_gaussian_bound(scale, states, gap_db):
    quantizer, sigma = EntropyQuantizer(states), 2 ** (scale / 4)
    quantizer.design()
    values, scales = sigma * torch.randn(4000, generator=seeded(0)), torch.full((4000,), scale)
    indices = quantizer.indices(values, scales)
    error = (quantizer.values(indices[None], scales[None]) - values).square().mean().item()
    assert error == pytest.approx(quantizer.variances(scales)[0].item(), rel=0.1)
    writer = Writer()
    quantizer.write(writer, indices.numpy(), scales.numpy())
    message = writer.finish(round(4000 * (math.log2(values.var() / error) / 2 + gap_db / 6.02)))
    assert quantizer.read(Reader(message), scales.numpy()).tolist() == indices.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_trellis_finds_the_best_of_all_index_sequences(seed):
    quantizer, scales = EntropyQuantizer(8), torch.tensor([3, 2, 0, -2, -3])
    quantizer.design()
    values = 2 * torch.rand(5, generator=seeded(seed)) * torch.tensor([1, -1, 1, -0.5, 0.5])

    def costs(indices):
        errors = (quantizer.values(indices, scales[None]) - values).square()
        lengths = code_lengths(quantizer.counts)[place(scales)[0], indices + 127]
        return (errors + quantizer.multiplier * lengths).sum(1)

    everything = torch.cartesian_prod(*[torch.arange(-3, 4)] * 5)
    found = costs(quantizer.indices(values, scales)[None])
    assert found.item() == pytest.approx(costs(everything).min().item(), abs=1e-4)


def test_each_vector_meets_the_basis_of_its_label():
    components, x = Components(3, 5), complex_normal((4, 2, 5), seeded(0))
    components.start(x.flatten(0, 1), seed=0)
    labels = torch.randint(3, (4, 2), generator=seeded(1))
    expected = torch.einsum("stac,sta->stc", components.bases[labels].conj(), x)
    torch.testing.assert_close(components.coefficients(x, labels), expected)
    torch.testing.assert_close(components.vectors(expected, labels), x)
