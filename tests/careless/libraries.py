"""Uses the libraries that authors know. libraries.toml has the cases."""

import copy
import dataclasses
import datetime
import decimal
import enum
import io
import logging
import os
import pathlib
import random
import shutil
import tempfile
import urllib.error
import urllib.request
import uuid
import zipfile

import httpx
import openpyxl
import requests
import urllib3

from wharfage import Failure, context, http, outbox

URL = "https://api.example.com/a"
HEADERS = {"Authorization": "Bearer abc", "X-Api-Key": "def", "X-Trace": "1"}
# Authors make their clients at the top level, where the host cannot be called yet.
SESSION = requests.Session()
CLIENT = httpx.Client(follow_redirects=True)


def post(client):
    match client:
        case "urllib":
            with urllib.request.urlopen(urllib.request.Request(URL, b"hello", HEADERS), timeout=5) as response:
                return response.read().decode()
        case "requests":
            response = SESSION.post(URL, data=iter([b"hel", b"lo"]), headers=HEADERS, timeout=5)
            response.raise_for_status()
            return response.text
        case "httpx":
            return CLIENT.post(URL, content=b"hello", headers=HEADERS).raise_for_status().text
        case "sdk":
            return (
                http.request("POST", URL, body="hello", headers=HEADERS, follow_redirects=True)
                .raise_for_status()
                .text()
            )


def use_client(task):
    outbox.send("picking", post(task.field("client", str)))


def retry_a_download(task):
    session = requests.Session()
    session.mount("https://", requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(1, status_forcelist=[503])))
    session.get(URL, headers=HEADERS)
    session.get(URL, headers={**HEADERS, "Accept-Encoding": "identity"})


def fall_back(task):
    try:
        requests.get(URL, timeout=5)
    except requests.ConnectionError:
        requests.get(URL, timeout=5).json()


def catch_errors(task):
    caught = []
    for client, expected in [
        ("urllib", OSError),
        ("requests", requests.ConnectionError),
        ("httpx", httpx.ConnectError),
    ]:
        try:
            post(client)
        except expected:
            caught.append(client)
    outbox.send("picking", caught)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Line:
    price: decimal.Decimal
    on: datetime.date
    colour: Colour


def publish_values(task):
    outbox.send("picking", {"lines": [Line(decimal.Decimal("1.10"), datetime.date(2026, 1, 5), Colour.RED)]})
    outbox.reply({"id": uuid.UUID(int=1), "at": datetime.datetime.now(datetime.UTC)})


def write_workbook(task):
    workbook = openpyxl.Workbook()
    workbook.active.append(["żółw", 7])
    workbook.save(saved := io.BytesIO())
    outbox.send("picking", list(openpyxl.load_workbook(saved).active.values))


def use_temporary_files(task):
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "a/b").mkdir(parents=True)
        (folder / "a/b/1.txt").write_text("żółw")
        with open(folder / "a/b/1.txt", "a") as file:
            file.write("!")
        shutil.copy(folder / "a/b/1.txt", folder / "a/2.txt")
        (folder / "a").rename(folder / "c")
        with tempfile.TemporaryFile() as packed:
            with zipfile.ZipFile(packed, "w") as archive:
                for path in sorted(folder.rglob("*.txt")):
                    archive.write(path, path.relative_to(folder))
            zipfile.ZipFile(packed).extractall(folder / "out")
        descriptor, path = tempfile.mkstemp(".txt", dir=folder / "out")
        os.write(descriptor, b"head,")
        with open(descriptor, "w", closefd=False) as file:
            file.write("tail!")
        os.close(descriptor)
        os.truncate(path, 9)
        os.rename(path, folder / "out/3.txt")
        found = {str(path.relative_to(folder)): path.read_text() for path in (folder / "out").rglob("*.txt")}
    outbox.send("picking", {"found": found, "left": os.listdir("/tmp"), "sees_sources": os.path.exists(__file__)})


def log_an_exception(task):
    try:
        open("/etc/passwd")  # noqa: SIM115
    except OSError:
        logging.getLogger(__name__).exception("it is not there")
    import sched  # noqa: F401


def show_clock_and_randomness(task):
    outbox.send("picking", [context.now(), datetime.datetime.now(datetime.UTC).year])
    outbox.send("picking", [random.random(), uuid.uuid4()])


def draw_numbers(task):
    """Publishes its first draw and a draw from a seed of its own, and leaves that seed behind."""
    name = task.field("with", str)
    draw = copy.deepcopy(random.uniform) if name == "a copy" else getattr(random, name)
    first = draw(*task.field("arguments", list))
    random.seed(1)
    outbox.send(task.field("to", str), [str(first), random.random()])
    random.gauss()


def fail_at_random(task):
    raise Failure(f"drew {random.random()} and {uuid.uuid4()}", "validation")


TRACES = []


def leave_traces(task):
    """Publishes the traces that earlier runs left in each place, and then leaves its own."""
    found = [len(TRACES), len(os.environ.get("TRACES", "")), getattr(decimal, "traces", 0)]
    outbox.send(task.field("to", str), found)
    # This is more than the instance starts with, so its memory must grow.
    TRACES.append(bytearray(8 << 20))
    os.environ["TRACES"] = "x" * len(TRACES)
    decimal.traces = len(TRACES)
