"""Gives each run its own seed for the functions of the `random` module.

Every instance starts from the same snapshot, which includes the generator's state. Seeding would be
a tenth of the time of a quick run, so it waits until the run first uses the generator.
"""

import os
import random
from random import Random
from typing import Any

# The module's functions are methods of this one generator.
generator: Any = vars(random)["_inst"]


class Unseeded(Random):
    """The class of a generator that has yet to take the run's seed.

    Once it is seeded, the generator is a plain `Random` again, so that its draws stay quick. The
    module's functions still call these methods then, which is why they check the class.
    """

    # This is empty until the first run begins.
    run_seed: bytes

    def seed(self, a: Any = None, version: int = 2) -> None:
        # componentize-py asks for a random seed just before an instance's first run. Only that run
        # would spend random bytes on it, so a later run and its replay would get different bytes.
        if a is None and self is generator and not generator.run_seed:
            return
        Random.seed(self, a, version)
        make_plain(self)

    def setstate(self, state: tuple[Any, ...]) -> None:
        Random.setstate(self, state)
        make_plain(self)

    def getstate(self) -> tuple[Any, ...]:
        if type(self) is Unseeded:
            self.take_run_seed()
        return Random.getstate(self)

    # All of the generator's other methods draw through these two.
    def random(self) -> float:
        if type(self) is Unseeded:
            self.take_run_seed()
        return Random.random(self)

    def getrandbits(self, k: int, /) -> int:
        if type(self) is Unseeded:
            self.take_run_seed()
        return Random.getrandbits(self, k)

    def take_run_seed(self) -> None:
        self.seed(int.from_bytes(self.run_seed, "little"))


def make_plain(seeded: Random) -> None:
    seeded.__class__ = Random


def install() -> None:
    """Replaces the module's functions. Call it before the plugin can import one of them by name."""
    generator.run_seed = b""
    for name in ("seed", "setstate", "getstate", "random", "getrandbits"):
        setattr(random, name, getattr(Unseeded, name).__get__(generator))


def begin_run() -> None:
    # The seed is always the run's first random bytes, so it does not depend on the order of calls.
    generator.run_seed = os.urandom(16)
    # `gauss` makes two numbers at a time, and keeps the second for its next call.
    generator.gauss_next = None
    generator.__class__ = Unseeded
