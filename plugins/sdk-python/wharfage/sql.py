"""The databases that `allow.sql` grants. A run has one transaction in each, committed only if the task succeeds.

Parameters are written $1, $2 and so on. A list is an array where PostgreSQL needs one, and JSON elsewhere.

A statement that fails is undone, and raises a HostError: a lost database is
`infrastructure`, a value that does not fit is `validation`, and a broken constraint (kind "conflict") is `processing`.
"""

import json
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from wit_world.imports import sql

from ._failure import HostError, call
from ._values import text

Param = bool | int | float | str | bytes | date | Decimal | UUID | dict[str, Any] | list[Any] | None
Answer = TypeVar("Answer")


def execute(database: str, statement: str, *params: Param) -> int:
    """Returns the number of rows changed."""
    return _run(sql.execute, database, statement, params)


def query(database: str, statement: str, *params: Param) -> list[dict[str, Any]]:
    """Returns each row by its columns' names in lower case."""
    answer = _run(sql.query, database, statement, params)
    names = [name.lower() for name in answer.columns]
    return [dict(zip(names, map(_read, row), strict=True)) for row in answer.rows]


def _run(
    function: Callable[[str, str, list[sql.Value]], Answer], database: str, statement: str, params: tuple[Param, ...]
) -> Answer:
    try:
        return call(function, text(database), text(statement), [_write(param) for param in params])
    except HostError as error:
        if error.kind in ("unavailable", "timed_out"):
            error.category = "infrastructure"
        # SQLSTATE class 22 is "data exception".
        elif error.kind == "invalid" and not str(error.code).startswith("22"):
            error.category = "processing"
        raise


def _write(param: Param) -> sql.Value:
    match param:
        case None:
            return sql.Value_Null()
        case bool():
            return sql.Value_Boolean(param)
        case int() if -(2**63) <= param < 2**63:
            return sql.Value_Integer(param)
        case int() | Decimal():
            return sql.Value_Decimal(str(param))
        case float():
            return sql.Value_Real(param)
        case bytes():
            return sql.Value_Blob(param)
        case datetime():
            return sql.Value_Timestamp((param if param.tzinfo else param.replace(tzinfo=UTC)).isoformat())
        case str() | date():
            return sql.Value_Text(text(param))
        case UUID():
            return sql.Value_Uuid(str(param))
    return sql.Value_Json(json.dumps(param, allow_nan=False, default=_write_item))


def _write_item(item: object) -> str:
    """An item of a list or a dict that JSON has no type for, as the text that it would have as a parameter."""
    if isinstance(item, date | Decimal | UUID):
        return str(getattr(_write(item), "value", item))
    raise TypeError(f"a {type(item).__name__} cannot be part of a parameter")


def _read(value: sql.Value) -> object:
    match value:
        case sql.Value_Null():
            return None
        case sql.Value_Timestamp(written):
            return datetime.fromisoformat(written)
        case sql.Value_Decimal(written):
            return Decimal(written)
        case sql.Value_Uuid(written):
            return UUID(written)
        case sql.Value_Json(written):
            return json.loads(written)
    return value.value
