"""Runs SQL in the databases that the plugin's `allow.sql` setting grants.

A run has one transaction in each database, which the host commits only if the task succeeds.
"""

from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from ._failure import HostError
from ._host import host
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
    return _call_database(host().execute, database, statement, params)


def query(database: str, statement: str, *params: Param) -> list[dict[str, Any]]:
    """Runs one statement, and returns its rows.

    Each row is a dict whose keys are the column names in lower case. Parameters and errors are the
    same as for `execute`.
    """
    return _call_database(host().query, database, statement, params)


def _call_database(
    function: Callable[[str, str, Sequence[Any]], _Result], database: str, statement: str, params: tuple[Param, ...]
) -> _Result:
    """Calls a function of the host, and gives its error the category that suits a database."""
    if len(params) == 1 and isinstance(params[0], tuple):
        host().log("warn", "a tuple is one SQL parameter, a list; to give several, write sql.query(db, sql, *values)")
    try:
        return function(to_text(database), to_text(statement), params)
    except HostError as error:
        if error.kind in ("unavailable", "timed_out"):
            error.category = "infrastructure"
        elif error.kind == "invalid" and not str(error.code).startswith(_DATA_EXCEPTION_CLASS):
            # Only bad data is the message's fault. Any other invalid statement is the plugin's.
            error.category = "processing"
        raise
