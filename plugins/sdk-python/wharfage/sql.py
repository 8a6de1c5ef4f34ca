"""Runs SQL in the databases that the plugin's `allow.sql` setting grants.

A run has one transaction in each database, which the host commits only if the task succeeds.
"""

import json
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from wit_world.imports import sql

from ._failure import HostError, call_host
from ._values import to_text

Param = bool | int | float | str | bytes | date | Decimal | UUID | dict[str, Any] | list[Any] | None
"""A value for a statement's parameter.

A dict is sent as JSON. So is a list, except where a PostgreSQL statement needs an SQL array. A
datetime with no time zone is taken to be in UTC.
"""

_Result = TypeVar("_Result")

# Every SQLSTATE that starts with these digits is a "data exception".
_DATA_EXCEPTION_CLASS = "22"


def execute(database: str, statement: str, *params: Param) -> int:
    """Runs one statement, and returns the number of rows that it changed.

    `database` is the name of a database in `allow.sql`. Write the parameters as $1, $2 and so on.
    The change is committed only if the task succeeds.

        sql.execute("books", "INSERT INTO invoices VALUES ($1, $2)", invoice_id, cents)

    A statement that fails is undone, and raises a `HostError`:

    - A lost database is `infrastructure`.
    - A value that does not fit its column is `validation`.
    - A broken constraint (whose `kind` is "conflict") or a wrong statement is `processing`.
    """
    return _call_database(sql.execute, database, statement, params)


def query(database: str, statement: str, *params: Param) -> list[dict[str, Any]]:
    """Runs one statement, and returns its rows.

    Each row is a dict whose keys are the column names in lower case. Parameters and errors are the
    same as for `execute`.
    """
    result = _call_database(sql.query, database, statement, params)
    names = [name.lower() for name in result.columns]
    return [dict(zip(names, map(_from_sql_value, row), strict=True)) for row in result.rows]


def _call_database(
    function: Callable[[str, str, list[sql.Value]], _Result], database: str, statement: str, params: tuple[Param, ...]
) -> _Result:
    """Calls a function of the host, and gives its error the category that suits a database."""
    values = [_to_sql_value(param) for param in params]
    try:
        return call_host(function, to_text(database), to_text(statement), values)
    except HostError as error:
        if error.kind in ("unavailable", "timed_out"):
            error.category = "infrastructure"
        elif error.kind == "invalid" and not str(error.code).startswith(_DATA_EXCEPTION_CLASS):
            # Only bad data is the message's fault. Any other invalid statement is the plugin's.
            error.category = "processing"
        raise


def _to_sql_value(param: Param) -> sql.Value:
    # The order of the cases matters, because a bool is also an int and a datetime is also a date.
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
            with_zone = param if param.tzinfo else param.replace(tzinfo=UTC)
            return sql.Value_Timestamp(with_zone.isoformat())
        case str() | date():
            return sql.Value_Text(to_text(param))
        case UUID():
            return sql.Value_Uuid(str(param))
    return sql.Value_Json(json.dumps(param, allow_nan=False, default=_json_default))


def _json_default(item: object) -> str:
    """Converts an item of a list or a dict, when JSON has no type for that item.

    The item becomes the same text that it would be as a parameter of its own.
    """
    if isinstance(item, date | Decimal | UUID):
        return str(getattr(_to_sql_value(item), "value", item))
    raise TypeError(f"a {type(item).__name__} cannot be part of a parameter")


def _from_sql_value(value: sql.Value) -> object:
    match value:
        case sql.Value_Null():
            return None
        case sql.Value_Timestamp(text):
            return datetime.fromisoformat(text)
        case sql.Value_Decimal(text):
            return Decimal(text)
        case sql.Value_Uuid(text):
            return UUID(text)
        case sql.Value_Json(text):
            return json.loads(text)
    return value.value
