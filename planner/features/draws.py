"""The first numbers of NumPy's default generator, for many seeds at once.

Making a generator takes longer than varying a scene. This is its seeding, by SeedSequence, and its PCG64.
"""

import numpy as np

from planner.support.kernels import kernel, leaf

_U = np.uint64
_WORD, _HALF_WORD, _LOW = _U(32), _U(16), _U(0xFFFFFFFF)
_POOL = 4  # words
_MULTIPLIER_HIGH, _MULTIPLIER_LOW = _U(0x2360ED051FC65DA4), _U(0x4385DF649FCCF645)


@kernel
def first_draws(seeds: np.ndarray, count: int) -> np.ndarray:
    """[seeds, count]: `np.random.default_rng(seed).random(count)` for each seed."""
    draws, pool, state = np.empty((len(seeds), count)), np.empty(_POOL, np.uint64), np.empty(4, np.uint64)
    for row in range(len(seeds)):
        _spread(_U(seeds[row]), pool, state)
        increment = (state[2] << _U(1) | state[3] >> _U(63), state[3] << _U(1) | _U(1))
        high, low = _advanced(_sum((state[0], state[1]), increment), increment)
        for column in range(count):
            high, low = _advanced((high, low), increment)
            folded, turn = high ^ low, high >> _U(58)
            bits = folded >> turn | folded << ((_U(64) - turn) & _U(63))
            draws[row, column] = (bits >> _U(11)) * 2.0**-53
    return draws


@leaf
def _spread(seed: np.uint64, pool: np.ndarray, state: np.ndarray) -> None:
    """Fills `state` from a seed. Arithmetic is on 32-bit words."""
    key = _U(0x43B0D7E5)
    for word in range(_POOL):
        pool[word], key = _hashed(seed & _LOW, key, _U(0x931E8875))
        seed >>= _WORD
    for source in range(_POOL):
        for word in range(_POOL):
            if word != source:
                other, key = _hashed(pool[source], key, _U(0x931E8875))
                mixed = (_U(0xCA01F9DD) * pool[word] - _U(0x4973F715) * other) & _LOW
                pool[word] = mixed ^ mixed >> _HALF_WORD
    key = _U(0x8B51F9DD)
    for place in range(len(state)):
        low, key = _hashed(pool[2 * place % _POOL], key, _U(0x58F38DED))
        high, key = _hashed(pool[(2 * place + 1) % _POOL], key, _U(0x58F38DED))
        state[place] = high << _WORD | low


@leaf
def _hashed(word: np.uint64, key: np.uint64, factor: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The word's hash, and the next key."""
    next_key = key * factor & _LOW
    product = (word ^ key) * next_key & _LOW
    return product ^ product >> _HALF_WORD, next_key


@leaf
def _sum(one: tuple, other: tuple) -> tuple:
    """Of two numbers of 128 bits, each as its high and low half."""
    low = one[1] + other[1]
    return one[0] + other[0] + _U(low < one[1]), low


@leaf
def _advanced(state: tuple, increment: tuple) -> tuple:
    """state * multiplier + increment."""
    high, low = state
    a, b, c, d = low >> _WORD, low & _LOW, _MULTIPLIER_LOW >> _WORD, _MULTIPLIER_LOW & _LOW
    middle = a * d + (b * d >> _WORD)
    carry = a * c + (middle >> _WORD) + (b * c + (middle & _LOW) >> _WORD)
    return _sum((high * _MULTIPLIER_LOW + low * _MULTIPLIER_HIGH + carry, low * _MULTIPLIER_LOW), increment)
