"""Gives each run its own seed for the functions of the `random` module.

Every instance starts from the same snapshot, which includes the generator's state. Seeding would be
a tenth of the time of a quick run, so it waits until the run first uses the generator.
"""

import os
import random
from typing import Any


class LazilySeeded(random.Random):
    """A generator that takes a new seed from the host just before it needs one."""

    needs_seed = False

    def seed(self, a: Any = None, version: int = 2) -> None:
        super().seed(a, version)
        self.needs_seed = False

    def setstate(self, state: tuple[Any, ...]) -> None:
        super().setstate(state)
        self.needs_seed = False

    def getstate(self) -> tuple[Any, ...]:
        self.seed_if_needed()
        return super().getstate()

    # All of the generator's other methods draw through these two.
    def random(self) -> float:
        self.seed_if_needed()
        return super().random()

    def getrandbits(self, k: int, /) -> int:
        self.seed_if_needed()
        return super().getrandbits(k)

    def seed_if_needed(self) -> None:
        if self.needs_seed:
            self.seed(int.from_bytes(os.urandom(16), "little"))


# The module's functions are methods of this one generator.
generator: Any = vars(random)["_inst"]


def install() -> None:
    # The generator itself is changed, because other modules may already have some of its methods.
    generator.__class__ = LazilySeeded
    for name in ("seed", "setstate", "getstate", "random", "getrandbits"):
        setattr(random, name, getattr(generator, name))


def begin_run() -> None:
    generator.needs_seed = True
    # `gauss` makes two numbers at a time, and keeps the second for its next call.
    generator.gauss_next = None
