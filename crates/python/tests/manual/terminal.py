"""One bash for a whole page, so that variables and background jobs last from block to block."""

import os
import re
import select
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from .pages import Command

# This only ends a test that would hang.
PATIENCE_SECONDS = 600


class Terminal:
    def __init__(
        self, home: Path, logs: Path, variables: dict[str, str], stand_ins: dict[str, str]
    ) -> None:
        """`stand_ins` maps text on the page, such as an address, to what the test has instead."""
        self.logs, self.stand_ins, self.count = logs, stand_ins, 0
        self.bash = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=home,
            env=variables,
            text=True,
            start_new_session=True,
        )

    def run(self, command: Command) -> list[str]:
        """Gives stdout and stderr together, and fails on an exit status that the page omits."""
        text = command.text
        for shown, real in self.stand_ins.items():
            text = text.replace(shown, real)
        for url in re.findall(r"\w+://\S+", text):
            assert url.startswith(("http://127.0.0.1:", "s3://test/")), f"{url} has no stand-in"
        status, log = self.send(text)
        if command.runs_in_background:
            lines = self.first_lines(log, max(len(command.output or []), 1))
        else:
            lines = self.lines(log)
        assert status == command.status, "\n".join([f"$ {text}", *lines, f"exit status {status}"])
        return lines

    def send(self, text: str) -> tuple[int, Path]:
        self.count += 1
        log = self.logs / str(self.count)
        self.bash.stdin.write(f"{{ {text}\n}} </dev/null >'{log}' 2>&1; echo $?\n")
        self.bash.stdin.flush()
        assert select.select([self.bash.stdout], [], [], PATIENCE_SECONDS)[0], f"{text} hangs"
        return int(self.bash.stdout.readline()), log

    def lines(self, log: Path) -> list[str]:
        text = log.read_text(errors="replace")
        for shown, real in self.stand_ins.items():
            text = text.replace(real, shown)
        return [line.rstrip() for line in text.splitlines()]

    def first_lines(self, log: Path, count: int) -> list[str]:
        """A server, a mount and a follower each print something once they are ready."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            is_ready = log.read_text().count("\n") >= count
            assert self.send("kill -0 $!")[0] == 0, f"the job ended: {log.read_text()}"
            if is_ready:
                return self.lines(log)[:count]
            assert time.monotonic() < deadline, f"the job printed only: {log.read_text()}"
            time.sleep(0.02)

    def close(self) -> None:
        try:
            self.bash.communicate("kill $(jobs -p) 2>/dev/null; wait\n", timeout=30)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.bash.pid, signal.SIGKILL)
