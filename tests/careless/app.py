"""What authors get wrong, and what the SDK makes of it."""

import datetime
import io
import json
import logging
import zipfile
from xml.dom import minidom

import libraries

from wharfage import Failure, context, kv, outbox


def handle(task):
    match task.json()["do"]:
        case "a body that is no text":
            outbox.publish("", "picking", {"a": 1})
        case "loose values":
            context.info(json.loads('"\\ud83d"'))
            outbox.publish("", "picking", "text", headers={"n": 1})
            kv.swap("lock", None, "mine", None)
            logging.getLogger().info("second swap: %s", str(kv.swap("lock", None, "mine", None)).lower())
            raise Failure("busy", "transient", code=503, retry_after=300)
        case "its own library":
            zipfile.ZipFile(packed := io.BytesIO(), "w").writestr("a", minidom.parseString("<a/>").toxml())
            datetime.datetime.strptime("2026".encode("utf-16-le").decode("utf-16-le"), "%Y")
            outbox.send("picking", len(packed.getvalue()) > 0)
        case name:
            getattr(libraries, name)(task)
