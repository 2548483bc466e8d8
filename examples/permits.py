"""Makes its own calls to Upbit, each with a permit from Moorline. It needs only the standard library.

moorline sim --port 9000
moorline run    # with url = "http://127.0.0.1:9000" and gateway = "127.0.0.1:8101" in [venues.upbit]
python3 examples/permits.py http://127.0.0.1:8101 http://127.0.0.1:9000
"""

import json
import sys
import time
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen


def post(url: str, body: dict[str, Any]) -> Any:
    # Moorline answers within 30 s, with a permit or without.
    with urlopen(Request(url, json.dumps(body).encode()), timeout=45) as reply:
        return json.load(reply)


def wait_for_permit(permits: str, method: str, path: str, params: dict[str, str]) -> str:
    """Returns the URL at which to report the outcome."""
    while True:
        try:
            granted = post(permits, {"method": method, "path": path, "params": params})
            return f"{permits}/{granted['permit']}"
        except HTTPError as refusal:
            if refusal.code != 429:
                raise
            time.sleep(int(refusal.headers["Retry-After"]))


def get(permits: str, venue: str, path: str, params: dict[str, str]) -> tuple[int, str]:
    """A call that gets no answer is not reported. Its permit then expires, and counts as spent."""
    permit = wait_for_permit(permits, "GET", path, params)
    try:
        reply = urlopen(f"{venue}{path}?{urlencode(params)}", timeout=10)
    except HTTPError as refusal:
        reply = refusal
    with reply:
        status, body = reply.status, reply.read().decode(errors="replace")
    post(permit, {"status": status, "headers": dict(reply.headers), "body": body if status >= 300 else ""})
    return status, body


if __name__ == "__main__":
    gateway, upbit = sys.argv[1:]
    for _ in range(30):
        code, text = get(
            f"{gateway}/bot/ticker/moorline/permits", upbit, "/v1/ticker", {"markets": "KRW-BTC"}
        )
        print(json.loads(text, parse_float=str)[0]["trade_price"] if code == 200 else f"HTTP {code}")
