"""A mock of a partner's API, which answers after 50 ms or at once. bench/native/web.rs implements it."""

import urllib.request

from process import NATIVE, Process


class MockApi(Process):
    """The running server, on a free port of the loopback address."""

    def __init__(self) -> None:
        super().__init__([NATIVE, "serve"])

    def wait_for_url(self) -> str:
        self.wait_for_log("\n")
        return self.log().strip()


def get(url: str) -> str:
    """Returns the body of a response. Any proxy in the environment is ignored."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url) as response:
        return str(response.read().decode())


def plugin_config(url: str, route: str = "api") -> str:
    """Returns the lines of configuration with which the plugin calls a route of the mock at `url`."""
    return f'settings.api = "{url}/{route}"\nallow.http = ["{url}"]'
