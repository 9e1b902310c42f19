"""`serve` under the real `hf` command: uploads, first hashes, and a pass-through cache."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .. import folders, process, table
from ..process import BenchError, Run
from ..samples import Samples
from ..session import Session
from ..table import Table
from ..tools import Shardstore

WORKLOAD, MODEL, TOKEN, CLIENTS = "finetune-bf16", "team/model", "bench", 8


class Server:
    def __init__(self, url: str, pid: int) -> None:
        self.url, self.pid = url, pid

    def ask(self, *command: str | Path, home: Path, xet: bool = True) -> Run:
        """Runs a client. The memory in the result is the server's."""
        variables = {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_DISABLE_XET": "0" if xet else "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        }
        done = process.run(command, env=variables)
        status = Path(f"/proc/{self.pid}/status").read_text()
        return replace(done, peak_bytes=int(status.split("VmHWM:")[1].split()[0]) * 1024)

    def hf(self, *arguments: str | Path, home: Path, xet: bool = True) -> Run:
        return self.ask(
            sys.executable, "-m", "huggingface_hub.cli.hf", *arguments, home=home, xet=xet
        )


@contextmanager
def serve(tool: Shardstore, *flags: str | Path) -> Iterator[Server]:
    command = [*tool.command, "serve", "--listen", "127.0.0.1:0", "--json", *flags]
    variables = {**os.environ, "SHARDSTORE_CACHE": str(tool.home / "cache")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as server:
        try:
            line = server.stdout.readline() if server.stdout else b""
            if b'"url"' not in line:
                raise BenchError(f"serve did not start: {line!r}")
            yield Server(json.loads(line)["url"], server.pid)
        finally:
            server.terminate()


def upload(session: Session, sources: list[Path], protocol: str) -> None:
    tool, before = session.shardstore(), 0
    tokens = tool.home / "tokens"
    tokens.write_text(f"bench {TOKEN} write\n")
    with serve(tool, "--tokens", tokens, "--allow-uploads") as server:
        for source in sources:
            arguments: list[str | Path] = ["upload", MODEL, source, "--delete", "*"]
            done = server.hf(*arguments, home=session.folder(), xet=protocol == "Xet")
            growth, before = tool.room() - before, tool.room()
            action = f"`hf upload` by {protocol}"
            session.record(tool, action, source.name, done, folders.size(source), growth)
    tool.run("checkout", MODEL, tool.home / "checkout")
    folders.compare(tool.home / "checkout", folders.read(sources[-1]))


def pass_through(session: Session, far: Shardstore, source: Path) -> None:
    near, log = session.shardstore(), far.home / "log"
    homes = [session.folder() for _ in range(CLIENTS)]
    with serve(far, "--access-log", log) as upstream:
        for action in ["first listing", "later listing"]:
            url = f"{upstream.url}/api/models/{MODEL}/tree/main"
            done = upstream.ask("curl", "-fsS", "--noproxy", "*", url, home=far.home)
            session.record(far, action, source.name, done, folders.size(source))
        with serve(near, "--upstream", upstream.url) as cache, ThreadPoolExecutor(CLIENTS) as pool:
            runs = list(pool.map(lambda home: cache.hf("download", MODEL, home=home), homes))
    for home in homes:
        folders.compare(next(home.glob("hub/models--*/snapshots/*")), folders.read(source))
    requests = map(json.loads, log.read_text().splitlines())
    sent = sum(it["bytes"] for it in requests if "/resolve/" in it["path"])
    slowest = max(runs, key=lambda done: done.seconds)
    session.record(near, "pass-through", source.name, slowest, folders.size(source), sent)


def run(session: Session) -> None:
    sources = session.workload(WORKLOAD)
    for _ in range(session.repeats):
        committed = session.shardstore()
        committed.model = MODEL
        for source in sources:
            folders.warm(source)
            session.commit(committed, source, source.name, "`commit`")
        for protocol in ["Xet", "LFS"]:
            upload(session, sources, protocol)
        pass_through(session, committed, sources[-1])


def tables(samples: Samples) -> list[Table]:
    runs = samples.where(suite="hub")
    uploads = Table(
        "Uploads",
        ["", "Files", "Store grows by", "Time", "Memory of shardstore"],
        "SmolLM2-135M and then its instruct version, over loopback. Times include the client's.",
    )
    for action in [it for it in runs.distinct("action") if it.startswith("`")]:
        found = runs.where(action=action)
        sizes = table.size(found.bytes), f"{found.growth:,} B"
        uploads.add(action, *sizes, table.seconds(found.seconds), table.memory(found.peak_bytes))
    reads = Table("Hashes and the pass-through cache", ["", "Files", "From the upstream", "Time"])
    for action in ["first listing", "later listing"]:
        found = runs.where(action=action)
        reads.add(action.capitalize(), table.size(found.bytes), "", table.seconds(found.seconds))
    found = runs.where(action="pass-through")
    sizes = table.size(found.bytes), table.size(found.growth)
    reads.add(f"{CLIENTS} clients, nothing cached", *sizes, table.seconds(found.seconds))
    return [uploads, reads]
