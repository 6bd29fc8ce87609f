"""Debian's nginx with the configuration that it is installed with, but for its port and its paths."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.browser.driving import eventually
from webgguf.hosting import listen, origin_of

UNPACKED = Path(__file__).parents[2] / ".tools/nginx/usr/sbin"
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def debian_nginx(folder: Path, scratch: Path) -> Iterator[str]:
    """Serves `folder`, and yields the origin."""
    program = shutil.which("nginx", path=f"{UNPACKED}{os.pathsep}{os.environ['PATH']}")
    stock = Path(program or pytest.fail("nginx was not found; `make test` unpacks it")).parents[2] / "etc/nginx"
    with listen(None) as free:
        origin = origin_of(free)
    site = (stock / "sites-available/default").read_text().replace("/var/www/html", str(folder))
    site = re.sub(r"listen \[::\].*", "", site).replace("listen 80", f"listen {origin.removeprefix('http://')}")
    temporary = "".join(f"{use}_temp_path {scratch}/{use};" for use in TEMPORARY)
    config = (stock / "nginx.conf").read_text().replace("include /etc/nginx/sites-enabled/*;", temporary + site)
    for old, new in ("/etc/nginx", stock), ("/var/log/nginx", scratch), ("/run/", f"{scratch}/"):
        config = config.replace(old, str(new))
    (scratch / "nginx.conf").write_text(config)

    one_process = "daemon off; master_process off;"  # which stays this user
    with subprocess.Popen([str(program), "-c", str(scratch / "nginx.conf"), "-g", one_process]) as server:
        try:
            eventually(lambda: (scratch / "nginx.pid").exists() or server.poll() is not None)  # it listens by then
            assert server.poll() is None, "nginx did not start"
            yield origin
        finally:
            server.kill()
