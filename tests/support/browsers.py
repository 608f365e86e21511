"""One small way to drive a page in Chromium or Firefox. Both open only local files.

Playwright cannot drive a stock Firefox, so that one is driven over WebDriver BiDi.
"""

import json
import os
import subprocess
import threading
from contextlib import contextmanager

from websockets.sync.client import connect

# Whatever Firefox would still ask of the network goes to a closed port.
_OFFLINE = {
    "network.proxy.type": 1,
    **{f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")},
    **{f"network.proxy.{kind}_port": 9 for kind in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
# Each further process takes time to start, and no page needs these.
_FEW_PROCESSES = {
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "browser.tabs.remote.separatePrivilegedContentProcess": False,
    "extensions.webextensions.remote": False,
    "extensions.enabledScopes": 0,
    "network.process.enabled": False,
    "media.rdd-process.enabled": False,
}


class Tab:
    """`errors` are what the page logged or threw."""

    def texts(self, selector):
        return self.each(selector, "it.textContent")

    def each(self, selector, expression):
        return self.js(
            f"[...document.querySelectorAll({json.dumps(selector)})].map((it) => {expression})"
        )

    def click(self, selector):
        assert self.each(selector, "(it.click(), 1)"), selector

    def enter(self, selector, value):
        event = "it.dispatchEvent(new Event('input'))"
        assert self.each(selector, f"(it.value = {json.dumps(value)}, {event})"), selector

    def back(self):
        self.js("new Promise((done) => { onpopstate = () => done(1); history.back(); })")


class ChromiumTab(Tab):
    def __init__(self, page):
        self.js, self.open, self.reload, self.errors = page.evaluate, page.goto, page.reload, []
        self.resize = lambda width: page.set_viewport_size({"width": width, "height": 800})
        page.set_default_timeout(120_000)
        page.on("console", lambda message: self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(error.message))


class FirefoxTab(Tab):
    def __init__(self, socket):
        self._socket, self.errors = socket, []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self._context = self.send("browsingContext.getTree")["contexts"][0]["context"]

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(timeout=180)))["type"] == "event":
            self.errors.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def js(self, expression):
        reply = self.send(
            "script.evaluate",
            expression=f"Promise.resolve({expression}).then((it) => JSON.stringify(it ?? null))",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def open(self, url):
        self.send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def reload(self):
        self.send("browsingContext.reload", context=self._context, wait="complete")

    def resize(self, width):
        size = {"width": width, "height": 800}
        self.send("browsingContext.setViewport", context=self._context, viewport=size)


@contextmanager
def firefox_tab(program, profile):
    settings = (_OFFLINE | _FEW_PROCESSES).items()
    lines = (f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in settings)
    (profile / "user.js").write_text("\n".join(lines))
    command = [
        program,
        "--headless",
        "--profile",
        profile,
        "--remote-debugging-port=0",
        "about:blank",
    ]
    environment = os.environ | {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    environment["MOZ_REMOTE_SETTINGS_DEVTOOLS"] = "1"  # or the setting of its server is ignored
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "ws://" in line)
            threading.Thread(target=process.stderr.read, daemon=True).start()
            with connect(
                f"{address}/session", open_timeout=180, proxy=None, ping_interval=None
            ) as socket:
                yield FirefoxTab(socket)
        finally:
            process.kill()
