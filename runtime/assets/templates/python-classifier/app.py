"""A classifier, which decides what happens to a task after its handler has failed."""

from datetime import timedelta

from wharfage import Failure, Task, Verdict


def classify(task: Task, failure: Failure) -> Verdict | None:
    if "quota" in failure.reason:
        return Verdict("partner_api", code="quota", retry_after=timedelta(minutes=10))
    if failure.details.get("status") == "410":
        return Verdict("validation", action="archive")
    # Returning no verdict leaves the decision to the host.
    return None
