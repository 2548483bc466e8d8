"""The unmodified official Upbit SDK through a gateway. Usage: gateway_upbit_sdk.py round|lost URL"""

import json
import sys
from decimal import Decimal
from typing import Any

import loopback  # noqa: F401
from upbit import InternalServerError, Upbit
from with_upbit_sdk import MARKET, PATIENCE, locked_won, read


def place(client: Upbit) -> str:
    return client.orders.create(
        market=MARKET, side="bid", ord_type="limit", price="45000000", volume="0.01"
    ).uuid


def coins(client: Upbit) -> Decimal:
    return sum((Decimal(row.balance) for row in client.accounts.list() if row.currency == "BTC"), Decimal())


def whole_round(client: Upbit) -> None:
    """The test fills the first order once it sees it."""
    read(client)
    before = coins(client)
    with client.ws_private.connect_private() as socket:
        socket.send_raw(json.dumps([{"ticket": "orders"}, {"type": "myOrder"}]))
        socket.send_raw(json.dumps([{"ticket": "confirm"}, {"method": "LIST_SUBSCRIPTIONS"}]))
        assert json.loads(socket.recv_bytes(timeout=PATIENCE))["result"] == [{"type": "myOrder"}]

        def expect(uuid: str, *states: str) -> None:
            events: list[Any] = [socket.parse_event(socket.recv_bytes(timeout=PATIENCE)) for _ in states]
            assert [(event.uuid, event.state) for event in events] == [(uuid, state) for state in states]

        expect(place(client), "wait", "trade", "done")
        second = place(client)
        client.orders.cancel(uuid=second)
        expect(second, "wait", "cancel")
    assert (coins(client) - before, locked_won(client)) == (Decimal("0.01"), Decimal())


def lose_a_reply(client: Upbit) -> None:
    try:
        place(client)
    except InternalServerError as error:
        assert error.response.headers["x-moorline"] == "unknown"
    else:
        raise AssertionError("the order was sent again")


if __name__ == "__main__":
    mode, gateway = sys.argv[1:]
    with Upbit(
        access_key="sim-key",
        secret_key="sim-secret",
        base_url=gateway,
        websocket_base_url=gateway.replace("http", "ws", 1),
        timeout=45,
    ) as upbit:
        (whole_round if mode == "round" else lose_a_reply)(upbit)
