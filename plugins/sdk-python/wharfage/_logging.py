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
