"""Starts and ends a headless Firefox with WebGPU turned on."""

import json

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
        self._start([program, "--headless", "--no-remote", "--profile", str(self._profile)])
