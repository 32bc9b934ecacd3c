"""GPTQ's and AWQ's tensors, packed here element by element as those formats define them."""

import numpy as np
import pytest

import epigemm

N = 16


@pytest.fixture(params=["numpy", "torch"])
def convert(request):
    return np.asarray if request.param == "numpy" else pytest.importorskip("torch").from_numpy


def words(values, bits, order=None):
    """Along the last axis. Field i of a word, from the lowest, holds the word's value order[i]."""
    order = order or range(32 // bits)
    packed = np.zeros((*values.shape[:-1], values.shape[-1] // len(order)), np.uint32)
    for field, index in enumerate(order):
        packed |= values[..., index :: len(order)].astype(np.uint32) << np.uint32(bits * field)
    return packed.view(np.int32)


class Layer:
    def __init__(self, k, group_size, bits=4, batch=(), shuffled=False):
        random = np.random.default_rng(k)
        self.bits = bits
        self.g_idx = np.arange(k, dtype=np.int32) // (k if group_size == -1 else group_size)
        groups = self.g_idx[-1] + 1
        if shuffled:
            random.shuffle(self.g_idx)
        self.q = random.integers(0, 1 << bits, (*batch, k, N))
        self.zero = random.integers(0, 1 << bits, (*batch, groups, N))
        self.zero[..., 0, :2] = 0, (1 << bits) - 1
        self.scales = (2.0 ** random.integers(-6, 0, (*batch, groups, N))).astype(np.float16)
        self.values = (self.q - self.zero[..., self.g_idx, :]) * self.scales[..., self.g_idx, :]
        self.x = random.integers(-4, 5, (5, k)).astype(np.float16)

    def shard(self, start, end, tables):
        """Keeps some columns, and the "whole" tables or their groups' rows, which g_idx may count from 0."""
        self.q, self.values, self.x = self.q[..., start:end, :], self.values[..., start:end, :], self.x[:, start:end]
        self.g_idx = self.g_idx[start:end]
        if tables != "whole":
            kept = slice(self.g_idx.min(), self.g_idx.max() + 1)
            self.zero, self.scales = self.zero[..., kept, :], self.scales[..., kept, :]
        if tables == "renumbered":
            self.g_idx = self.g_idx - self.g_idx.min()
        return self

    def gptq(self, version=1):
        """GPTQModel saves version 1 by subtracting a constant from each word of version 2."""
        qzeros = words(self.zero, self.bits) - (version == 1) * {4: 0x11111111, 8: 0x01010101}[self.bits]
        qweight = np.ascontiguousarray(words(self.q.swapaxes(-1, -2), self.bits).swapaxes(-1, -2))
        return qweight, qzeros, self.scales, self.g_idx

    def awq(self):
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        return words(self.q, 4, order), words(self.zero, 4, order), self.scales

    def check(self, w, convert, order=None):
        assert np.asarray(w.scale).flags.c_contiguous
        assert (np.asarray(w.zero).dtype, np.asarray(w.zero).flags.c_contiguous) == (np.uint8, True)
        got = epigemm.gemm(
            convert(self.x if order is None else np.pad(self.x, ((0, 0), (0, 1)))[..., np.asarray(order)]),
            w.T,
            out_dtype="f32",
        )
        np.testing.assert_array_equal(np.asarray(got), self.x.astype(np.float64) @ self.values)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("k", "group_size", "bits", "batch"), [(320, 128, 4, ()), (64, 32, 8, ()), (80, 16, 4, ()), (72, -1, 4, (3,))]
)
def test_gptq(convert, k, group_size, bits, batch, version):
    layer = Layer(k, group_size, bits, batch)
    w = epigemm.from_gptq(*map(convert, layer.gptq(version)), group_size=group_size, bits=bits, version=version)
    layer.check(w, convert)


def test_gptq_with_act_order(convert):
    layer = Layer(160, 64, shuffled=True)
    with pytest.raises(epigemm.Error, match="use from_gptq_act_order"):
        epigemm.from_gptq(*map(convert, layer.gptq()), group_size=64)
    w, order = epigemm.from_gptq_act_order(*map(convert, layer.gptq()), group_size=64)
    assert (sorted(order.tolist()), w.block) == (list(range(160)), (1, 64))
    layer.check(w, convert, order)


@pytest.mark.parametrize(
    ("bits", "qzeros", "expected"),
    [
        (4, [0x7777776F, 0xEEEEEEEF], [0, 8, 8, 8, 8, 8, 8, 8] + [0] * 8),
        (4, [0xEEEDEFFF, 0x77776777], [0, 1, 1, 0, 15, 15, 15, 15, 8, 8, 8, 7, 8, 8, 8, 8]),
        (8, [0x7F7F7EFF, 0xFEFEFEFF], [0, 128, 128, 128, 0, 0, 0, 0]),
    ],
)
def test_zero_points_of_0_as_gptqmodel_stores_them(convert, bits, qzeros, expected):
    n = len(expected)
    tensors = np.zeros((bits, n), np.int32), np.array([qzeros], np.uint32).view(np.int32), np.ones((1, n), np.float16)
    assert epigemm.from_gptq(*map(convert, tensors), group_size=32, bits=bits).zero[:, 0].tolist() == expected


def random_shard(seed, multiple, **settings):
    random = np.random.default_rng(seed)
    k, group_size = 32 * int(random.integers(2, 24)), int(random.choice([32, 64, 96, 128, 128, -1]))
    start, end = np.sort(random.choice(k // multiple + 1, 2, replace=False)) * multiple
    layer = Layer(k, group_size, batch=[(), (2,)][seed % 2], **settings)
    return layer.shard(start, end, ["whole", "sliced", "renumbered"][seed % 3]), group_size


@pytest.mark.parametrize("bits", [4, 8])
def test_shards_of_gptq(convert, bits):
    for seed in range(30):
        layer, group_size = random_shard(seed, 32, bits=bits)
        layer.check(epigemm.from_gptq(*map(convert, layer.gptq()), group_size=group_size, bits=bits), convert)


def test_shards_of_awq(convert):
    for seed in range(30):
        layer, group_size = random_shard(seed, 32)
        layer.check(epigemm.from_awq(*map(convert, (*layer.awq(), layer.g_idx)), group_size=group_size), convert)


@pytest.mark.parametrize(("bits", "shuffled"), [(4, True), (8, True), (4, False)])
def test_shards_with_uneven_groups(convert, bits, shuffled):
    for seed in range(30):
        layer, group_size = random_shard(seed, 8, bits=bits, shuffled=shuffled)
        w, order = epigemm.from_gptq_act_order(*map(convert, layer.gptq()), group_size=group_size, bits=bits)
        assert sorted(column for column in order.tolist() if column != len(layer.g_idx)) == list(
            range(len(layer.g_idx))
        )
        assert len(order) < len(layer.g_idx) + 32 * len(set(layer.g_idx))
        layer.check(w, convert, order)


def test_padding_counts_for_nothing_beside_infinity(device):
    layer = Layer(256, 64, shuffled=True).shard(128, 256, "whole")
    w, order = epigemm.from_gptq_act_order(*layer.gptq(), group_size=64)
    x = np.diag(np.full(128, np.inf, np.float16))
    with pytest.raises(IndexError, match="index 128 is out of bounds"):
        x[..., order]
    got = device.gemm(np.pad(x, ((0, 0), (0, 1)))[..., order], w.T, out_dtype="f32")
    np.testing.assert_array_equal(got, np.where(layer.values == 0, np.nan, np.copysign(np.inf, layer.values)))


@pytest.mark.parametrize(("k", "group_size", "batch"), [(320, 128, ()), (64, 32, (3,))])
def test_awq(convert, k, group_size, batch):
    layer = Layer(k, group_size, batch=batch)
    layer.check(epigemm.from_awq(*map(convert, layer.awq()), group_size=group_size), convert)


def test_scales_take_the_type_that_is_asked_for(convert):
    tensors = [convert(x) for x in Layer(64, 32).awq()]
    assert str(epigemm.from_awq(*tensors, group_size=32).scale.dtype).removeprefix("torch.") == "float16"
    assert str(epigemm.from_awq(*tensors, group_size=32, dtype="bf16").scale.dtype).endswith("bfloat16")


QWEIGHT, QZEROS, SCALES, G_IDX = Layer(128, 64).gptq()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, group_size=32), r"scales has .* need \(4, 16\)"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS[:1], SCALES, group_size=64), "qzeros"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, group_size=8), "multiple of 16"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, group_size=64, bits=3), "4 or 8"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, group_size=64, version=3), "version"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, group_size=64, dtype="i8"), "scales must be"),
        (lambda: epigemm.from_gptq(QWEIGHT.view(np.uint8), QZEROS, SCALES, group_size=64), "qweight must be int32"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, G_IDX[:9], group_size=64), "each of 128 columns"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, [0], group_size=64), "not a list"),
        (lambda: epigemm.from_gptq_act_order(QWEIGHT, QZEROS, SCALES, G_IDX[:9], group_size=64), "128 columns"),
        (lambda: epigemm.from_gptq_act_order(QWEIGHT, QZEROS, SCALES, 0 * G_IDX, group_size=64), "128 columns to one"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, 2 * G_IDX, group_size=64), "0 to 2, but scales has 2"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, G_IDX - 1, group_size=64), "groups -1 to 0"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, G_IDX / 2, group_size=64), "integers"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, G_IDX, group_size=-1), "makes one group"),
        (lambda: epigemm.from_gptq(QWEIGHT, QZEROS, SCALES, np.stack([G_IDX, 1 - G_IDX]), group_size=64), "share"),
        (lambda: epigemm.from_gptq(QWEIGHT[8:], QZEROS, SCALES, group_size=64), "needs its g_idx"),
        (lambda: epigemm.from_gptq(QWEIGHT[1:], QZEROS, SCALES, G_IDX[8:], group_size=64), "use from_gptq_act_order"),
        (lambda: epigemm.from_awq(*Layer(128, 64).shard(8, 128, "whole").awq(), G_IDX[8:], group_size=64), "cut the"),
        (lambda: epigemm.from_awq(QWEIGHT, QZEROS, SCALES, group_size=64), "scales has the shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(epigemm.Error, match=message):
        call()
