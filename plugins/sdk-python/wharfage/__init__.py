"""Write Wharfage plugins in Python.

A handler is `handle(task)` in app.py, and a classifier is `classify(task, failure)`. Import all that they
need at the top of a file: nothing can be imported once the plugin is built.
"""

from . import context
from ._failure import Failure, HostError
from ._task import Deferred, Skipped, Task, Verdict

__all__ = ["Deferred", "Failure", "HostError", "Skipped", "Task", "Verdict", "context"]
