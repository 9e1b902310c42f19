"""The trainer and the nodes of the `follow` suites. They need shardstore's Python package."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import numpy as np

import shardstore

from . import corpus
from .bucket import Proxy
from .corpus import Tensors
from .process import BenchError
from .samples import Sample
from .session import Session

T = TypeVar("T")
LIVE = "model@live"


def steps_of(folder: Path) -> Iterator[Tensors]:
    """The same tensors again and again, changed in place as the workload says."""
    tensors = {name: it.copy() for name, it in corpus.read_shard(folder / "first").items()}
    yield tensors
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as changes:
            for name, tensor in tensors.items():
                tensor.reshape(-1).view(np.uint16)[changes[f"{name} at"]] = changes[name]
        yield tensors


def digest(tensors: Tensors) -> str:
    hashing = hashlib.sha256()
    for name in sorted(tensors):
        hashing.update(tensors[name].view(np.uint8).data)
    return hashing.hexdigest()


def file_reads() -> int:
    """What this process has read from files, be it through the page cache."""
    return int(Path("/proc/self/io").read_text().split()[1])


def store_at(location: str, endpoint: str, cache: Path) -> shardstore.Store:
    """As a machine of its own sees it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="writer-key",
        AWS_SECRET_ACCESS_KEY="writer-secret",
        AWS_EC2_METADATA_DISABLED="true",
        NO_PROXY="127.0.0.1",
        SHARDSTORE_CACHE=str(cache),
    )
    return shardstore.Store(location)


class Run:
    """A trainer that has published its first step to a new store in the bucket."""

    def __init__(self, session: Session, workload: Path, is_counted: bool) -> None:
        self.session, self.workload = session, workload
        self.location = f"s3://test/{uuid.uuid4().hex}"
        self.endpoint, self.proxy = os.environ["SHARDSTORE_TEST_S3"], None
        if is_counted:
            self.proxy = Proxy(urlsplit(self.endpoint).port or 80)
            self.endpoint = f"http://127.0.0.1:{self.proxy.listener.getsockname()[1]}"
        self.steps = steps_of(workload)
        self.tensors = next(self.steps)
        self.size = sum(tensor.nbytes for tensor in self.tensors.values())
        self.store = self.machine()
        self.publisher = self.store.publisher(LIVE)
        self.publisher.publish(self.tensors, meta={"step": 0})
        self.step = 0

    def machine(self) -> shardstore.Store:
        return store_at(self.location, self.endpoint, self.session.folder())

    def follower(self) -> shardstore.Follower:
        return self.machine().follow(LIVE, next(steps_of(self.workload)))

    def publish_each(self) -> Iterator[shardstore.CommitReport]:
        for self.step, _ in enumerate(self.steps, 1):  # noqa: B020
            meta = {"step": self.step}
            report = self.measure("publish", self.publisher.publish, self.tensors, meta=meta)
            self.note("kept", peak=self.publisher.memory_bytes, growth=report.stored_bytes)
            yield report

    def measure(self, action: str, work: Callable[..., T], *given: object, **named: object) -> T:
        read, cpu, began = self.read_so_far(), time.process_time(), time.perf_counter()
        outcome = work(*given, **named)
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        self.note(action, seconds, cpu, read=self.read_so_far() - read)
        return outcome

    def note(
        self,
        action: str,
        seconds: float = 0,
        cpu: float = 0,
        *,
        peak: int = 0,
        growth: int = 0,
        read: int = 0,
    ) -> None:
        names = self.session.suite, "shardstore", action, str(self.step)
        self.session.samples.append(Sample(*names, seconds, cpu, peak, self.size, growth, read))

    def read_so_far(self) -> int:
        return file_reads() + (sum(self.proxy.traffic.received) if self.proxy else 0)

    def compare(self, tensors: Tensors) -> None:
        for name, tensor in self.tensors.items():
            if not np.array_equal(tensor.view(np.uint16), tensors[name].view(np.uint16)):
                raise BenchError(f"{name} differs from the trainer's after step {self.step}")


def count_bytes(session: Session, workload: Path) -> None:
    run = Run(session, workload, is_counted=True)
    follower = run.follower()
    for _ in run.publish_each():
        run.measure("wait", follower.wait)
        run.measure("update", follower.update)
        run.compare(dict(follower.tensors))


def time_updates(session: Session, workload: Path) -> None:
    """At every step an update, and at every fourth the same by way of a checkout."""
    run = Run(session, workload, is_counted=False)
    follower, other, loaded = run.follower(), run.machine(), next(steps_of(workload))
    folder = session.scratch / "checkout"

    def check_out_and_load() -> None:
        other.checkout(LIVE, folder)
        for name, tensor in corpus.read_shard(folder / "model.safetensors").items():
            np.copyto(loaded[name], tensor)

    for _ in run.publish_each():
        run.measure("update", follower.update)
        run.compare(dict(follower.tensors))
        if run.step % 4 == 0:
            # This fills the machine's index, as having checked out the step before would have.
            other.open(LIVE).close()
            run.measure("checkout", check_out_and_load)
            run.compare(loaded)
            shutil.rmtree(folder)


def follow_to_the_end(
    place: tuple[str, str, Path], workload: Path, last: str
) -> list[tuple[shardstore.UpdateReport, str]]:
    """Each update, with the digest of the tensors after it. `last` is that of the last step."""
    tensors, updates = next(steps_of(workload)), []
    follower = store_at(*place).follow(LIVE, tensors)
    (place[2] / "ready").touch()
    while follower.wait(timeout=120):
        updates.append((follower.update(), digest(tensors)))
        if updates[-1][1] == last:
            break
    return updates


def crowd(session: Session, workload: Path, followers: int, keep_last: int) -> None:
    """The trainer waits for nobody, and forgets and collects after every step."""
    run, (*_, last) = Run(session, workload, is_counted=False), steps_of(workload)
    places = [(run.location, run.endpoint, session.folder()) for _ in range(followers)]
    with ProcessPoolExecutor(followers, get_context("spawn")) as pool:
        nodes = [pool.submit(follow_to_the_end, it, workload, digest(last)) for it in places]
        while not all((it[2] / "ready").exists() for it in places):
            if any(node.done() and node.result() is not None for node in nodes):
                raise BenchError("a follower ended before the first step")
            time.sleep(0.1)
        published = {}
        for report in run.publish_each():
            published[report.revision] = run.step, digest(run.tensors)
            run.store.forget("model", keep_last=keep_last)
            run.measure("gc", run.store.gc)
        for node in nodes:
            updates = node.result()
            for update, found in updates:
                run.step, expected = published[update.revision]
                if found != expected:
                    raise BenchError(f"a follower differs from the trainer after step {run.step}")
                run.note("update", read=update.fetched_bytes)
            if not updates or updates[-1][1] != digest(last):
                raise BenchError("a follower did not reach the last step")
