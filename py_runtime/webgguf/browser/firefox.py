"""Starts and ends a headless Firefox with WebGPU turned on."""

import json
import subprocess

from webgguf.browser.process import BrowserProcess

PROGRAMS = ("firefox", "firefox-esr")
PREFERENCES = {
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    # A new profile would otherwise call home.
    "app.normandy.enabled": False,
    "browser.safebrowsing.provider.mozilla.updateURL": "",
    "browser.startup.homepage_override.mstone": "ignore",
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "termsofuse.bypassNotification": True,
}


class Firefox(BrowserProcess):
    def __init__(self, url: str, program: str) -> None:
        super().__init__()
        # The URL holds a secret, which other users could read on a command line.
        preferences = PREFERENCES | {"browser.startup.homepage": url, "browser.startup.page": 1}
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
        (self._profile / "user.js").write_text("".join(lines), "utf-8")
        self._process = subprocess.Popen(
            [program, "--headless", "--no-remote", "--profile", self._profile],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
