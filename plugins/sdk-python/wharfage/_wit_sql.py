"""Converts between Python's values and the SQL values of plugin.wit."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

from wit_world.imports import sql

from ._values import to_text


def to_sql_value(param: object) -> sql.Value:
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
    return sql.Value_Json(json.dumps(param, allow_nan=False, default=json_default))


def json_default(item: object) -> str:
    """Converts an item of a list or a dict, when JSON has no type for that item.

    The item becomes the same text that it would be as a parameter of its own.
    """
    if isinstance(item, date | Decimal | UUID):
        return str(getattr(to_sql_value(item), "value", item))
    raise TypeError(f"a {type(item).__name__} cannot be part of a parameter")


def from_sql_value(value: sql.Value) -> object:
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
