"""Lets a test run the headless back ends in Firefox."""

from functools import partial

from webgguf.browser import channel
from webgguf.browser.firefox import Firefox


def use_browser(name, monkeypatch):
    if name == "firefox":
        monkeypatch.setattr(channel, "Chromium", partial(Firefox, program="firefox-esr"))
