"""The `mixed` part, which compares Wharfage with a Node.js worker on HTTP, SQL, keys and publishing."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import mock_api
from host import PLUGINS, Deployment
from meter import Drain, depth, expect
from peers import PEERS, PREFETCH, Peer
from postgres import Database
from process import run_native
from report import Report
from throughput import fill_and_drain

TASK_TYPES = ["CALL", "INSERT", "COUNT", "PUBLISH"]
TASKS_PER_TYPE = 15_000
TASKS = TASKS_PER_TYPE * len(TASK_TYPES)
# Each COUNT task adds one to its aircraft's key. bench/native/fill.rs has this many aircraft in
# rotation, so two tasks with one key are too far apart to run at the same time.
AIRCRAFT = 4001
FOLLOW_UP_QUEUE = "follow_ups"
# This route of the mock answers at once, so that its delay does not set both workers' pace.
API_ROUTE = "instant"

# Both workers get these limits, which are Wharfage's defaults.
CONCURRENCY = 64
FLIGHTS_CONNECTIONS = 16
# The host has this many connections to its store, and no setting changes that.
KEYS_CONNECTIONS = 8

FLIGHTS_TABLE = "CREATE TABLE flights (log_id TEXT PRIMARY KEY, aircraft_id TEXT NOT NULL, file_name TEXT NOT NULL)"
# This table has the same columns and indexes as `wharfage_keys` in the host's store.
WORKER_KEYS_TABLE = """
CREATE TABLE worker_keys (
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    value BYTEA NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (scope, name)
);
CREATE INDEX ON worker_keys (expires_at)
"""


@dataclass
class Backends:
    """The API and the databases that one worker uses for one drain."""

    api_url: str
    flights: Database
    keys: Database

    def verify(self, keys_table: str) -> None:
        """Checks that the work of every task was done exactly once."""
        expect("requests", int(mock_api.get(f"{self.api_url}/count/ACME")), TASKS_PER_TYPE)
        expect("rows", self.flights.number("SELECT count(*) FROM flights"), TASKS_PER_TYPE)
        expect("keys", self.keys.number(f"SELECT count(*) FROM {keys_table}"), AIRCRAFT)
        # The sum is right only if every task read its key before it wrote the key.
        total = self.keys.number(f"SELECT sum(convert_from(value, 'UTF8')::int) FROM {keys_table}")
        expect("the sum of the keys' values", total, TASKS_PER_TYPE)
        expect("follow-ups", depth(FOLLOW_UP_QUEUE), TASKS_PER_TYPE)


@contextmanager
def new_backends() -> Iterator[Backends]:
    with mock_api.MockApi() as server, Database("bench_flights") as flights, Database("bench_keys") as keys:
        flights.execute(FLIGHTS_TABLE)
        yield Backends(server.wait_for_url(), flights, keys)


def mixed_deployment(backends: Backends) -> Deployment:
    top_level = [
        f'store.url = "{backends.keys.url}"',
        f'databases.flights = {{ url = "{backends.flights.url}", connections = {FLIGHTS_CONNECTIONS} }}',
    ]
    plugin = [
        f"concurrency = {CONCURRENCY}",
        mock_api.plugin_config(backends.api_url, API_ROUTE),
        'allow.sql = ["flights"]',
        "allow.kv = true",
        f'allow.publish = [{{ routing_key = "{FOLLOW_UP_QUEUE}" }}]',
    ]
    return Deployment(
        top_level="\n".join(top_level),
        queue=f"prefetch = {PREFETCH}",
        plugin="\n".join(plugin),
        wasm_file=PLUGINS / "bench_mixed.wasm",
    )


def drain_with_wharfage() -> Drain:
    with new_backends() as backends, mixed_deployment(backends) as deployment:
        # A first start puts the compiled plugin in the cache, where a real host would find it.
        with deployment.start() as host:
            host.wait_for_log("consuming")
        drain = fill_and_drain(deployment, TASKS, ",".join(TASK_TYPES))
        backends.verify("wharfage_keys")
    return drain


def fill_with_mixed_tasks(queue: str, count: int) -> None:
    run_native("declare", queue)
    run_native("fill", queue, count, ",".join(TASK_TYPES))


def drain_with_node() -> Drain:
    with new_backends() as backends:
        backends.keys.execute(WORKER_KEYS_TABLE)
        run_native("declare", FOLLOW_UP_QUEUE)
        settings = {
            "queue": "peer",
            "followUpQueue": FOLLOW_UP_QUEUE,
            "api": f"{backends.api_url}/{API_ROUTE}",
            "flightsUrl": backends.flights.url,
            "keysUrl": backends.keys.url,
            "prefetch": PREFETCH,
            "concurrency": CONCURRENCY,
            "flightsConnections": FLIGHTS_CONNECTIONS,
            "keysConnections": KEYS_CONNECTIONS,
        }
        command = ["node", PEERS / "mixed.js", json.dumps(settings)]
        drain = Peer("peer", command, TASKS, fill=fill_with_mixed_tasks).measure()
        backends.verify("worker_keys")
        run_native("delete", FOLLOW_UP_QUEUE)
    return drain


def mixed(report: Report, rounds: int) -> None:
    ours = "Wharfage, mixed work"
    theirs = "Node.js, mixed work"
    for _ in range(rounds):
        report.drains[ours].append(drain_with_wharfage())
        report.drains[theirs].append(drain_with_node())
    ratio = report.median_rate(ours) / report.median_rate(theirs)
    name = "Four kinds of work mixed (HTTP, SQL, keys, publishing), beside the same worker written in Node.js"
    report.add_target(name, ratio, "at least", 1.0)
