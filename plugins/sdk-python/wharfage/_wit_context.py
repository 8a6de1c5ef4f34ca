"""The part of the real host that every plugin has. A plugin that is only a classifier has no more."""

from wit_world.imports import context

from ._host import Level


class WitContext:
    """Implements the functions of `_host.Host` that need no grant."""

    def log(self, level: Level, message: str) -> None:
        context.log(context.Level[level.upper()], message)

    def setting(self, name: str) -> str | None:
        return context.setting(name)

    def now_ms(self) -> int:
        return context.now_ms()

    def set_stage(self, name: str) -> None:
        context.stage(name)

    def annotate(self, name: str, value: str) -> None:
        context.annotate(name, value)
