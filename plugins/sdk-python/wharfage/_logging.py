"""Sends the records of the `logging` module to the host's log."""

import logging

from . import context


class HostLogHandler(logging.Handler):
    """Writes each record at the nearest of the host's levels."""

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)
        if record.levelno >= logging.ERROR:
            context.error(message)
        elif record.levelno >= logging.WARNING:
            context.warn(message)
        elif record.levelno >= logging.INFO:
            context.info(message)
        else:
            context.debug(message)


FORMATTER = logging.Formatter("%(message)s")


def install() -> None:
    """Sends the root logger's records to the host, and undoes an earlier run's changes to its handlers."""
    root = logging.root
    if len(root.handlers) != 1 or not is_unchanged(root.handlers[0]) or root.level > logging.INFO:
        handler = HostLogHandler()
        handler.setFormatter(FORMATTER)
        logging.basicConfig(handlers=[handler], level=min(root.level, logging.INFO), force=True)


def is_unchanged(handler: logging.Handler) -> bool:
    is_unfiltered = handler.level == logging.NOTSET and not handler.filters
    return type(handler) is HostLogHandler and handler.formatter is FORMATTER and is_unfiltered
