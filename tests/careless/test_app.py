"""Tests of the fake host."""

import app
import pytest

from wharfage import Deferred, Failure, HostError, files, kv, outbox, sql
from wharfage.testing import FakeHost, NoAnswer, task

URL = "https://api.example.com/a"
CLIENTS = ["urllib", "requests", "httpx", "sdk"]


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_is_answered_and_fails_as_on_the_real_host(client):
    host = FakeHost()
    host.respond("POST", URL, body="hello")
    host.respond("POST", URL, 503)
    host.respond("POST", URL, error=HostError("unavailable", "down"))
    message = task({"do": "use_client", "client": client})

    host.run(app.handle, message)

    assert host.published[0].json() == "hello"
    for category in ["partner_api", "transient"]:
        with pytest.raises(Failure) as raised:
            host.run(app.handle, message)
        assert raised.value.category == category


@pytest.mark.parametrize("client", CLIENTS)
def test_a_request_with_no_response_fails_the_test(client):
    with pytest.raises(NoAnswer, match=URL):
        FakeHost().run(app.handle, task({"do": "use_client", "client": client}))


def use_everything(task):
    kv.set("set", files.read("texts", "a.txt"))
    kv.swap("swapped", None, "yes")
    outbox.reply(sql.query("books", "SELECT total", 7))
    outbox.mail("a@example.com", "Hello", "")
    return Deferred(task.timeout) if task.attempt == 1 else None


@pytest.mark.parametrize("attempt", [1, 2])
def test_only_a_run_that_succeeds_leaves_its_effects(attempt):
    host = FakeHost(files={"texts/a.txt": "text"})
    host.answer_sql("SELECT", [{"total": 2}])

    host.run(use_everything, task({}, attempt=attempt, properties={"reply-to": "caller"}))

    left = (host.keys, [reply.json() for reply in host.replies], len(host.mail), len(host.statements))
    if attempt == 1:
        assert left == ({"swapped": b"yes"}, [], 0, 0)
    else:
        assert left == ({"set": b"text", "swapped": b"yes"}, [[{"total": 2}]], 1, 1)


def test_a_handler_that_returns_the_wrong_thing_fails():
    with pytest.raises(Failure, match="handle returned dict"):
        FakeHost().run(lambda _: {"ok": True}, task({}))
