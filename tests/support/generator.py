"""The random numbers of docs/language.md, written from that page."""

import math

import numpy as np

WORD = 2**32
G = 0x9E3779B9


def mix(x, key):
    x = (x ^ x >> 17) * 0xED5AD4BB % WORD
    x = (x ^ x >> 11 ^ key) * 0xAC4C1B51 % WORD
    return (x ^ x >> 15) * 0x31848BAB % WORD


def uniform_at(positions, seed):
    seed_high, seed_low = divmod(int(seed) % 2**64, WORD)
    high, low = np.divmod(np.array(positions, np.uint64, ndmin=1), WORD)
    key, turn = mix(seed_high, mix(seed_low, G)), high * G % WORD
    bits = mix((low + mix(key, seed_low) + turn) % WORD, key ^ turn)
    return np.float32((bits >> 8) / 2**24).reshape(np.shape(positions))


def uniform(shape, seed):
    return uniform_at(np.arange(math.prod(shape)).reshape(shape), seed)


def kept(shape, p, seed):
    return uniform(shape, seed) >= np.float32(p)


def dropout(x, p, seed):
    """In the type of x."""
    return np.where(kept(x.shape, p, seed), x * x.dtype.type(1 / (1 - p) if p < 1 else 0), 0)
