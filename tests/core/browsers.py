"""Lets a test run the headless back ends in Firefox."""

from functools import partial

from webgguf.tools import channel
from webgguf.tools.firefox import Firefox


def use_browser(name, monkeypatch):
    if name == "firefox":
        monkeypatch.setattr(channel, "Chromium", partial(Firefox, program="firefox-esr"))
