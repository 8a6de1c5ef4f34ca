"""Temporary databases on the private PostgreSQL server at `POSTGRES_URL`."""

import os
from typing import Self

from process import run_native


class Database:
    """A new database, which is dropped at the end of a `with` block."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._server_url = os.environ["POSTGRES_URL"]
        self.url = f"{self._server_url.rpartition('/')[0]}/{name}"
        run_native("sql", self._server_url, f"CREATE DATABASE {name}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run_native("sql", self._server_url, f"DROP DATABASE {self._name} WITH (FORCE)")

    def execute(self, statements: str) -> None:
        run_native("sql", self.url, statements)

    def number(self, query: str) -> int:
        """Returns the result of a query that gives one whole number."""
        return int(run_native("sql", self.url, query))
