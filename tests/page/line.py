"""The network between a browser and a server on loopback, which can be slowed and cut."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Line:
    def __init__(self, url):
        self.up, self.latency, self._sockets = True, 0.0, []
        self._target, self._listener = ("127.0.0.1", urlsplit(url).port), socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Until `up` is set again."""
        self.up = False
        while self._sockets:
            _end(self._sockets.pop())

    def close(self):
        self.cut()
        _end(self._listener)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.up:
                    _end(near)
                    continue
                self._sockets += [near, far := socket.create_connection(self._target)]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(self.latency / 2)
                sink.sendall(data)
        _end(sink)


def _end(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
