"""Measures a store in a bucket: bytes on the wire, requests, and the cost of latency.

    scripts/with-s3 python3 -m benches.bucket target/release/shardstore CORPUS

CORPUS holds the `sparse-steps` and `finetune-bf16` workloads. Linux only.
"""

import argparse
import contextlib
import fcntl
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from . import folders

MIB = 1 << 20
DELAY = 0.030


@dataclass
class Traffic:
    """What one run sent and received, HTTP headers included."""

    requests: list[tuple[float, str]] = field(default_factory=list)
    """When each began, and its first line."""
    sent: list[int] = field(default_factory=list)
    received: list[int] = field(default_factory=list)
    seconds: float = 0.0


class Proxy:
    """Counts and delays requests. Answers pass through the kernel, so it takes little CPU."""

    def __init__(self, server_port: int) -> None:
        self.server_port = server_port
        self.delay = 0.0
        self.traffic = Traffic()
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.pass_requests, args=(client,), daemon=True).start()

    def pass_requests(self, client: socket.socket) -> None:
        traffic = self.traffic
        with client, socket.create_connection(("127.0.0.1", self.server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_idle = threading.Event()
            is_idle.set()
            answers = threading.Thread(target=self.pass_answers, args=(server, client, is_idle))
            answers.start()
            with contextlib.suppress(OSError):
                while data := client.recv(MIB):
                    if is_idle.is_set():
                        is_idle.clear()
                        line = data[:300].split(b" HTTP/")[0].decode(errors="replace")
                        traffic.requests.append((time.perf_counter(), line))
                        time.sleep(self.delay)
                    traffic.sent.append(len(data))
                    server.sendall(data)
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            answers.join()

    def pass_answers(
        self, server: socket.socket, client: socket.socket, is_idle: threading.Event
    ) -> None:
        traffic = self.traffic
        outlet, inlet = os.pipe()
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, MIB)
        with contextlib.suppress(OSError):
            while size := os.splice(server.fileno(), inlet, MIB):
                traffic.received.append(size)
                is_idle.set()
                while size:
                    size -= os.splice(outlet, client.fileno(), size)
        os.close(outlet)
        os.close(inlet)


class Bench:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.proxy = Proxy(urlsplit(os.environ["SHARDSTORE_TEST_S3"]).port or 80)
        self.bucket = f"s3://test/{uuid.uuid4().hex}"

    def environment(self, cache: str, store: str) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.proxy.listener.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "writer-key",
            "AWS_SECRET_ACCESS_KEY": "writer-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "SHARDSTORE_CACHE": str(self.folder / cache),
            "SHARDSTORE_STORE": store,
        }

    def run(self, cache: str, store: str, *args: str | Path, delay: float = 0.0) -> Traffic:
        environment = self.environment(cache, store)
        self.proxy.delay = delay
        self.proxy.traffic = traffic = Traffic()
        began = time.perf_counter()
        command = [self.binary, *args]
        ran = subprocess.run(command, env=environment, cwd=self.folder, capture_output=True)
        if ran.returncode:
            raise SystemExit(ran.stderr.decode())
        traffic.seconds = time.perf_counter() - began
        return traffic

    def remove(self, *names: str) -> None:
        for name in names:
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def transfers(self, steps: list[Path]) -> None:
        """Each step is pushed from one machine and pulled on another, and both keep their cache."""
        print("| Step | Push | Requests | Pull | Requests |\n|---|---|---|---|---|")
        for step in steps:
            self.run("trainer", "trained", "commit", step, "sparse")
            push = self.run("trainer", "trained", "push", "sparse", self.bucket)
            pull = self.run("server", "served", "pull", self.bucket, "sparse")
            size = folders.size(step)
            cells = [
                f"{(sum(it.sent) + sum(it.received)) / size:.2%} | {len(it.requests)}"
                for it in (push, pull)
            ]
            print(f"| {step.name} | {' | '.join(cells)} |", flush=True)
        self.remove("cold")
        self.run("cold", self.bucket, "verify", "--metadata-only")
        print(f"\nThe bucket's index: {folders.size(self.folder / 'cold')} bytes")

    def cold_checkout(self, store: str, revision: str, delay: float) -> Traffic:
        self.remove("cold", "out")
        return self.run("cold", store, "checkout", revision, "out", delay=delay)

    def checkouts(self, revisions: dict[str, tuple[str, str]], rounds: int) -> None:
        print("\n| Cold checkout | MiB | Requests | MiB each | Seconds | With 30 ms | Ratio |")
        print("|---|---|---|---|---|---|---|")
        for name, (store, revision) in revisions.items():
            pairs = [
                [self.cold_checkout(store, revision, delay) for delay in (0.0, DELAY)]
                for _ in range(rounds)
            ]
            near, far = (statistics.median(pair[at].seconds for pair in pairs) for at in (0, 1))
            fetched, requests = sum(pairs[0][0].received) / MIB, len(pairs[0][0].requests)
            print(
                f"| {name} | {fetched:.0f} | {requests} | {fetched / requests:.1f} "
                f"| {near:.2f} | {far:.2f} | {far / near:.2f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="timed pairs per checkout")
    args = parser.parse_args()
    corpus = args.corpus.resolve()
    if absent := [it for it in ("sparse-steps", "finetune-bf16") if not (corpus / it).is_dir()]:
        print(f"Skipped: {corpus} lacks {' and '.join(absent)}, which benches/corpus.py makes")
        return
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.binary.resolve(), Path(folder))
        tuned = f"{bench.bucket}-tuned"
        bench.transfers(sorted((corpus / "sparse-steps").iterdir()))
        for version in sorted((corpus / "finetune-bf16").iterdir()):
            bench.run("trainer", tuned, "commit", version, "tuned")
        revisions = {
            "root": (tuned, "tuned~1"),
            "fine-tune": (tuned, "tuned"),
            "last sparse step": (bench.bucket, "sparse"),
        }
        bench.checkouts(revisions, args.rounds)


if __name__ == "__main__":
    main()
