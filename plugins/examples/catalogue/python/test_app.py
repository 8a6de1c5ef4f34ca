"""Unit tests, in which the fake host answers `requests`."""

from datetime import timedelta
from pathlib import Path

import app

from wharfage.testing import FakeHost, task

ZIPPED = (Path(__file__).parent.parent / "prices.zip").read_bytes()


def test_prices_are_written_and_a_review_follows() -> None:
    host = FakeHost(settings={"api_url": "https://api.example.com", "reviews": "reviews"})
    catalogue = {"download": "https://api.example.com/files/7"}
    host.respond("GET", "https://api.example.com/catalogues/spring", json=catalogue)
    host.respond("GET", "https://api.example.com/files/7", 302, headers={"location": "https://downloads.example.com/7"})
    host.respond("GET", "https://downloads.example.com/7", body=ZIPPED)

    host.run(app.handle, task({"catalogue": "spring"}))

    assert host.statements[0].params == ("spring", "A1", "Rope, 10 m", 1250)
    assert host.published[0].json()["prices"] == 2
    assert host.published[0].delay == timedelta(days=3)
    assert host.logs == ["imported 2 prices"]
