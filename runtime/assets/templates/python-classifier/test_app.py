"""Unit tests, which run the classifier against a fake host."""

from datetime import timedelta

import app

from wharfage import Failure, Verdict
from wharfage.testing import FakeHost, task


def test_a_used_up_quota_waits_ten_minutes() -> None:
    with FakeHost().active():
        verdict = app.classify(task({}), Failure("the daily quota is used up"))

    assert verdict == Verdict("partner_api", code="quota", retry_after=timedelta(minutes=10))
