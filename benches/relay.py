"""A proxy in front of the test bucket that notes each request, and can hold one back."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from urllib.parse import urlsplit


class Relay:
    def __init__(self, hold: Callable[[str], None] = lambda _: None) -> None:
        """`hold` gets each request's first line, and the request goes on when it returns."""
        self.hold = hold
        self.requests: list[str] = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.listener.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "writer-key",
            "AWS_SECRET_ACCESS_KEY": "writer-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.pass_requests, args=(client,), daemon=True).start()

    def pass_requests(self, client: socket.socket) -> None:
        port = urlsplit(os.environ["SHARDSTORE_TEST_S3"]).port or 80
        with client, socket.create_connection(("127.0.0.1", port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_answered = threading.Event()
            is_answered.set()
            answers = threading.Thread(target=pass_answers, args=(server, client, is_answered))
            answers.start()
            with contextlib.suppress(OSError), client.makefile("rb") as incoming:
                while line := incoming.readline():
                    request, length = line, 0
                    while (header := incoming.readline()).strip():
                        request += header
                        if header.lower().startswith(b"content-length:"):
                            length = int(header.split(b":")[1])
                    body = incoming.read(length)
                    if len(body) < length or not header:
                        break
                    # The request is whole now, so it arrives even if its sender is killed.
                    self.hold(line.decode())
                    self.requests.append(line.decode())
                    is_answered.clear()
                    server.sendall(request + header + body)
            is_answered.wait(30)
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            answers.join()


def pass_answers(
    server: socket.socket, client: socket.socket, is_answered: threading.Event
) -> None:
    with contextlib.suppress(OSError):
        while data := server.recv(1 << 20):
            is_answered.set()
            client.sendall(data)
    is_answered.set()
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
