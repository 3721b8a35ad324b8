"""The share link, through Gradio's relay.

Gradio's own `share=True` hides why a link failed, and has the page fetch its scripts from Gradio's bucket. So the
server runs unshared, and this opens the same tunnel to it.
"""

import secrets
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import urlsplit

from gradio import networking, tunneling
from gradio.exceptions import ChecksumMismatchError

from hosting.public_address import PublicAddress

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
        for tunnel in _tunnels_to(port):
            tunnel.kill()
        return _give_up(address, f"The public link could not be opened. {_reason(error)}")
    _say(f"The public link is {url} and its API is at {url}/v1 (it lasts up to a week)")
    address.url, address.state = url, "settled"
    for tunnel in _tunnels_to(port):
        while process := tunnel.proc:  # None once we have ended it ourselves
            time.sleep(_WATCH_SECONDS)
            if process.poll() is not None and tunnel.proc:
                return _give_up(address, f"The public link has closed: frpc ended with status {process.returncode}.")
    return None


def _open(host: str, port: int) -> str:
    opened: Future[str] = Future()

    def ask() -> None:
        try:
            opened.set_result(
                networking.setup_tunnel(
                    local_host=host,
                    local_port=port,
                    share_token=secrets.token_urlsafe(32),
                    share_server_address=None,
                    share_server_tls_certificate=None,
                )
            )
        except Exception as error:
            opened.set_exception(error)

    threading.Thread(target=ask, name="terrarium-tunnel", daemon=True).start()
    try:
        return opened.result(OPENING_SECONDS)
    except TimeoutError:
        if opened.done():
            raise
        raise TimeoutError(f"The relay did not answer within {OPENING_SECONDS} s.") from None


def _tunnels_to(port: int) -> list[tunneling.Tunnel]:
    return [tunnel for tunnel in tunneling.CURRENT_TUNNELS if tunnel.local_port == port]


def _reason(error: Exception) -> str:
    binary = Path(tunneling.BINARY_PATH)
    if isinstance(error, ChecksumMismatchError):
        binary.unlink(missing_ok=True)  # Gradio checks only what it has just fetched, and would run this next time
        return f"The download of the tunnel's program had the wrong checksum, so {binary} was deleted."
    chain = [error, *([error.__cause__] if error.__cause__ else [])]
    reason = " ".join(" ".join(str(link).split()) or type(link).__name__ for link in chain).rstrip(".") + "."
    if type(error).__module__.startswith("httpx"):  # the only request whose failure Gradio does not wrap
        return f"The tunnel's program could not be fetched: {reason} Save {tunneling.BINARY_URL} as {binary}."
    return reason


def _give_up(address: PublicAddress, message: str) -> None:
    _say(f"{message} Terrarium is still served locally; restart it to try again.")
    address.url, address.state = None, "failed"


def _say(line: str) -> None:
    print(f"{line}\n", end="", flush=True)  # in one write, since the main thread prints too
