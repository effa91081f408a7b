"""A TCP proxy on loopback that fails on request."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit

from support import World


class Proxy:
    def __init__(self, world: World, target: str) -> None:
        self.target = target
        self.replies_to_drop = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets: list[socket.socket] = []
        self._silenced: set[socket.socket] = set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()
        world.cleanups.append(self._close)

    def silence(self) -> None:
        """The open connections pass nothing more, not even their end, as when a cable is pulled."""
        self._silenced.update(self._sockets)

    def cut(self) -> None:
        for each in list(self._sockets):
            _shut_down(each)

    def _close(self) -> None:
        for each in [self._listener, *self._sockets]:
            _shut_down(each)
            each.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", urlsplit(self.target).port))
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for arguments in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=self._pass_on, args=arguments, daemon=True).start()

    def _pass_on(self, source: socket.socket, sink: socket.socket, is_reply: bool) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if is_reply and self.replies_to_drop > 0:
                    self.replies_to_drop -= 1
                    break
                if source not in self._silenced:
                    sink.sendall(data)
        if source not in self._silenced:
            _shut_down(sink)


def refusing_url(world: World) -> str:
    """A port that is ours, and on which nothing listens."""
    reserved = socket.socket()
    reserved.bind(("127.0.0.1", 0))
    world.cleanups.append(reserved.close)
    return f"http://127.0.0.1:{reserved.getsockname()[1]}"


def _shut_down(each: socket.socket) -> None:
    with contextlib.suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)
