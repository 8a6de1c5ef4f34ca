"""The SDK for writing Wharfage plugins in Python.

A plugin's app.py defines a handler, a classifier or both. Neither function can be async.

- The handler is `handle(task)`. It returns None when it has succeeded, or else `Skipped` or
  `Deferred`. It raises `Failure` to fail the task.
- The classifier is `classify(task, failure)`. It returns a `Verdict`, or None to leave the decision
  to the host.

Each capability has a module in this package: `context`, `files`, `http`, `kv`, `outbox` and `sql`.
The module `testing` has a fake host for unit tests.

Put every import at the top of a file, because nothing can be imported once the plugin is built.
"""

from . import context
from ._failure import Failure, HostError
from ._task import Deferred, Skipped, Task, Verdict

__all__ = ["Deferred", "Failure", "HostError", "Skipped", "Task", "Verdict", "context"]
