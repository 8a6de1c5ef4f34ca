"""Unit tests, which run the handler against a fake host."""

import app
import pytest

from wharfage import Failure
from wharfage.testing import FakeHost, task


def test_an_order_goes_to_picking() -> None:
    host = FakeHost(settings={"warehouse": "north"})

    host.run(app.handle, task({"id": "A1", "quantity": 3}))

    [message] = host.published
    assert message.routing_key == "picking"
    assert message.json() == {"order": "A1", "quantity": 3, "warehouse": "north"}


def test_a_negative_quantity_fails() -> None:
    with pytest.raises(Failure) as raised:
        FakeHost().run(app.handle, task({"id": "A1", "quantity": -1}))

    assert raised.value.code == "negative_quantity"
