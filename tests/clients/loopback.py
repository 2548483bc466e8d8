"""Importing this makes any attempt to reach another host an error, so that a missed URL fails its test."""

import sys
from typing import Any


def forbid_other_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1", "::1", "localhost", None):
        print(f"a client nearly left loopback, for {host!r}", file=sys.stderr)
        raise PermissionError(host)


sys.addaudithook(forbid_other_hosts)
