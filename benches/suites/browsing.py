"""The server's pages, for two revisions of 500,000 tensors that all differ."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path
from urllib.request import Request, urlopen

from .. import folders, synthetic, table
from ..process import BenchError, Run
from ..samples import Samples
from ..session import Session
from ..table import Table
from .scale import many_tensors

PAGES = {
    "The models, with savings": "/",
    "Files": "/model/-/files",
    "Tensors": "/model/-/tensors",
    "Tensors, filtered": "/model/-/tensors?q=experts.*7.down",
    "Compare": "/model/-/compare?old=old",
    "Compare, filtered and sorted": "/model/-/compare?old=old&sort=max&q=experts.*7.down",
    "Drift": "/model/-/drift?old=old",
}
PAUSE = 0.5
"""As the page's own script makes between two requests."""


def fetch(url: str) -> tuple[float, bytes]:
    start = time.perf_counter()
    with urlopen(Request(url, headers={"Accept": "text/html"})) as answer:
        page: bytes = answer.read()
    return time.perf_counter() - start, page


def until_whole(url: str) -> tuple[float, float]:
    """How long it takes until the page waits for nothing, and the slowest request on the way."""
    start, slowest = time.perf_counter(), 0.0
    while True:
        seconds, page = fetch(url)
        slowest = max(slowest, seconds)
        if b"The store could not read" in page:
            raise BenchError(f"{url} failed")
        if b'aria-busy="true"' not in page:
            return time.perf_counter() - start, slowest
        time.sleep(PAUSE)


def peak_bytes(process: int) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024


def run(session: Session) -> None:
    shapes, shards = many_tensors(session.scale)
    tool = session.shardstore()
    for changed_shards, tag in [(0, "old"), (shards, "new")]:
        source = tool.home / "source"
        folders.write(source, synthetic.model(shapes, shards, changed_shards))
        tool.run("commit", source, tool.model, "--tag", tag)
        shutil.rmtree(source)
    command = [*tool.command, "serve", "--listen", "127.0.0.1:0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            url = json.loads(server.stdout.readline())["url"]
            for title, path in PAGES.items():
                whole, slowest = until_whole(url + path)
                again = [fetch(url + path) for _ in range(session.repeats)]
                times = [("whole", whole), ("slowest", slowest), *(("again", s) for s, _ in again)]
                for action, seconds in times:
                    measured = Run(seconds, 0, 0, peak_bytes(server.pid), "")
                    session.record(tool, action, title, measured, len(again[0][1]))
        finally:
            server.terminate()


def tables(samples: Samples) -> list[Table]:
    costs = Table(
        "Pages for 500,000 tensors",
        ["Page", "First time", "Slowest request", "Again", "HTML", "Peak memory so far"],
        "One server, asked in this order. Every tensor differs between the two revisions.",
    )
    for page in samples.where(suite="browsing").by_item():
        actions = ("whole", "slowest", "again")
        times = (table.seconds(page.where(action=action).seconds) for action in actions)
        costs.add(page[0].item, *times, f"{page.bytes / 1e3:.0f} kB", table.memory(page.peak_bytes))
    return [costs]
