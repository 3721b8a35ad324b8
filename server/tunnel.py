"""The share link, through Gradio's relay.

Gradio's own `share=True` hides why a link failed, and has the page fetch its scripts from Gradio's bucket. So the
server runs unshared, and this opens the same tunnel to it.
"""

import threading
import time
from concurrent.futures import Future
from urllib.parse import urlsplit

from hosting.public_address import PublicAddress
from server.gradio_internals import open_tunnel, tunnels

OPENING_SECONDS = 100  # Gradio allows each of three steps 30 s, but waits for ever on a tunnel that says nothing
_WATCH_SECONDS = 1
_LOCAL_NAMES = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def share(host: str, port: int, address: PublicAddress) -> None:
    """Returns at once, so that a slow relay holds up nothing. `address` follows the link, and the host is told."""
    target = (_LOCAL_NAMES.get(host, host), port, address)
    threading.Thread(target=_keep_link, args=target, name="terrarium-share", daemon=True).start()


def _keep_link(host: str, port: int, address: PublicAddress) -> None:
    try:
        url = urlsplit(_open(host, port))._replace(scheme="https").geturl().rstrip("/")
    except Exception as error:
        for tunnel in tunnels(port):
            tunnel.kill()
        return _give_up(address, f"The public link could not be opened. {error}")
    _say(f"The public link is {url} and its API is at {url}/v1 (it lasts up to a week)")
    address.url, address.state = url, "settled"
    for tunnel in tunnels(port):
        while process := tunnel.proc:  # None once we have ended it ourselves
            time.sleep(_WATCH_SECONDS)
            if process.poll() is not None and tunnel.proc:
                return _give_up(address, f"The public link has closed: frpc ended with status {process.returncode}.")
    return None


def _open(host: str, port: int) -> str:
    opened: Future[str] = Future()

    def ask() -> None:
        try:
            opened.set_result(open_tunnel(host, port))
        except Exception as error:
            opened.set_exception(error)

    threading.Thread(target=ask, name="terrarium-tunnel", daemon=True).start()
    try:
        return opened.result(OPENING_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"The relay did not answer within {OPENING_SECONDS} s.") from None


def _give_up(address: PublicAddress, message: str) -> None:
    _say(f"{message} Terrarium is still served locally; restart it to try again.")
    address.url, address.state = None, "failed"


def _say(line: str) -> None:
    print(f"{line}\n", end="", flush=True)  # in one write, since the main thread prints too
