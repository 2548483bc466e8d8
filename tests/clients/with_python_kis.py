"""Drives the simulator's KIS with unmodified python-kis. Usage: with_python_kis.py URL"""

import sys
from decimal import Decimal
from queue import Queue
from typing import Any

import pykis.client.websocket  # type: ignore[import-untyped]
import pykis.kis  # type: ignore[import-untyped]
from pykis import PyKis

SYMBOL = "005930"
PATIENCE = 30


def redirect(url: str) -> None:
    """Moves all four addresses, which the package copies into these modules when it is imported."""
    socket_url = url.replace("http", "ws", 1)
    for module, name, address in [
        (pykis.kis, "REAL_DOMAIN", url),
        (pykis.kis, "VIRTUAL_DOMAIN", url),
        (pykis.client.websocket, "WEBSOCKET_REAL_DOMAIN", socket_url),
        (pykis.client.websocket, "WEBSOCKET_VIRTUAL_DOMAIN", socket_url),
    ]:
        assert hasattr(module, name), f"{name} has moved, so the client would call the real broker"
        setattr(module, name, address)


def near_the_market(price: Decimal) -> bool:
    return abs(price - 70_000) <= 1_000


def read(kis: PyKis) -> None:
    stock = kis.stock(SYMBOL)
    assert near_the_market(stock.quote().price)
    assert near_the_market(stock.orderbook().bids[0].price)
    balance = kis.account().balance(country="KR")
    assert balance.deposits["KRW"].amount == 100_000_000_000
    assert [holding.quantity for holding in balance.stocks] == [100_000] * 6

    trades: Queue[Any] = Queue()
    ticket = stock.on("price", lambda _, event: trades.put(event.response))
    assert all(near_the_market(trades.get(timeout=PATIENCE).price) for _ in range(3))
    ticket.unsubscribe()
    kis.websocket.disconnect()


def trade(kis: PyKis) -> None:
    order = kis.stock(SYMBOL).buy(price=60_000, qty=2)
    (pending,) = kis.account().pending_orders(country="KR").orders
    assert (pending.order_number.number, pending.pending_quantity) == (order.number, 2)
    assert order.cancel().number != order.number
    assert not kis.account().pending_orders(country="KR").orders


if __name__ == "__main__":
    redirect(sys.argv[1])
    client = PyKis(
        id="sim-hts",
        account="12345678-01",
        appkey="sim-key-sim-key-sim-key-sim-key-0000",
        secretkey="sim-secret" * 18,
        keep_token=False,
    )
    read(client)
    trade(client)
