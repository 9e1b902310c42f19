"""Measures shardstore beside Xet, restic, borg and cp, and prints Markdown tables.

Times are wall-clock and end when `sync` returns. Sources are read once beforehand, so they come
from the page cache where they fit. Every checkout is compared with its source, byte for byte.
A suite whose model cannot be downloaded is skipped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub.utils.tqdm import disable_progress_bars

from . import chart, machine
from .corpus import UnavailableError
from .process import BenchError, limit_open_files
from .samples import Samples
from .session import Session
from .suites import DEFAULT, GROUPS, SUITES, peers

ROOT = Path(__file__).parent.parent


def parse() -> argparse.Namespace:
    groups = "\n".join(f"  {group:9} {' '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog=f"suites, by group:\n{groups}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    work = Path(os.environ.get("SHARDSTORE_BUILD_CACHE", tempfile.gettempdir())) / "bench"
    add("suites", nargs="*", metavar="SUITE", help=f"or groups (default: {' '.join(DEFAULT)})")
    add("--work", type=Path, default=work, help="for stores and results; needs 35 GB free")
    add("--corpus", type=Path, help="where the 10 GB of workloads are kept (default: WORK/corpus)")
    add("--binary", type=Path, help="the shardstore to measure (default: a release build)")
    add("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    add("--scale", type=float, default=1.0, help="shrinks the scale suites, for a quick trial")
    add("--report", action="store_true", help="measure nothing; print the results saved in WORK")
    args = parser.parse_args()
    names = [name for asked in args.suites or DEFAULT for name in GROUPS.get(asked, [asked])]
    if unknown := [name for name in names if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]}; see --help")
    if args.repeats < 1 or args.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    args.suites = list(dict.fromkeys(names))
    return args


def build() -> Path:
    command = [
        "cargo",
        "build",
        "--locked",
        "--release",
        "--message-format=json-render-diagnostics",
    ]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    built = [json.loads(line).get("executable") for line in output.splitlines()]
    return Path(next(path for path in built if path))


def measure(args: argparse.Namespace, results: Path) -> list[str]:
    """Runs the suites, saves each one's samples as it ends, and returns those that failed."""
    binary = (args.binary or build()).resolve()
    corpus = (args.corpus or args.work / "corpus").resolve()
    (results / "machine.md").write_text(machine.describe(binary, args.work))
    limit_open_files()
    disable_progress_bars()
    failed = []
    for name in args.suites:
        print(f"{name}...", end=" ", file=sys.stderr, flush=True)
        saved, start = results / f"{name}.json", time.monotonic()
        saved.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(prefix="run-", dir=args.work.resolve()) as scratch:
            session = Session(name, binary, corpus, Path(scratch), args.repeats, args.scale)
            try:
                SUITES[name].run(session)
                session.samples.save(saved)
            except UnavailableError as error:
                print(f"skipped: {error}", file=sys.stderr)
                continue
            except BenchError as error:
                print(f"FAILED: {error}", file=sys.stderr)
                failed.append(name)
        print(f"{time.monotonic() - start:.0f} s", file=sys.stderr)
    return failed


def report(names: list[str], results: Path) -> None:
    names = [name for name in names if (results / f"{name}.json").exists()]
    if not names:
        print(f"{results} holds no results of these suites", file=sys.stderr)
        return
    samples = Samples.load(results / f"{name}.json" for name in names)
    renderers = dict.fromkeys(SUITES[name].tables for name in names)
    tables = [str(table) for render in renderers for table in render(samples)]
    text = "\n\n".join([(results / "machine.md").read_text(), *tables]) + "\n"
    (results / "tables.md").write_text(text)
    print(text, end="")
    if set(peers.WORKLOADS) <= set(names):
        chart.draw(samples, ROOT / "docs/benchmarks.svg")
        print("Drew docs/benchmarks.svg", file=sys.stderr)
    print(f"The samples and tables are in {results}", file=sys.stderr)


def main() -> None:
    args = parse()
    results = args.work / "results"
    results.mkdir(parents=True, exist_ok=True)
    failed = [] if args.report else measure(args, results)
    report(args.suites, results)
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
