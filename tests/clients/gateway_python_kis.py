"""Unmodified python-kis through a gateway. Usage: gateway_python_kis.py round|watch URL"""

import sys
import time
from queue import Queue
from typing import Any

import loopback  # noqa: F401
from pykis import PyKis  # type: ignore[import-untyped]
from with_python_kis import PATIENCE, SYMBOL, near_the_market, redirect, trade


def watch(kis: PyKis) -> None:
    stock = kis.stock(SYMBOL)
    tickets = [
        stock.on("price", lambda _, event: print("trade" if near_the_market(event.response.price) else "?")),
        stock.on("orderbook", lambda _, event: print("book" if event.response.bids else "?")),
    ]
    time.sleep(180)
    for ticket in tickets:
        ticket.unsubscribe()


def shares(kis: PyKis) -> Any:
    return kis.account().balance(country="KR").stock(SYMBOL).quantity


def whole_round(kis: PyKis) -> None:
    """The test fills the first order once it sees it."""
    stock, before = kis.stock(SYMBOL), shares(kis)
    assert near_the_market(stock.quote().price)
    trades: Queue[Any] = Queue()
    notices: Queue[Any] = Queue()
    subscribed: Queue[str] = Queue()
    tickets = [
        kis.websocket.subscribed_event.on(lambda _, event: subscribed.put(event.tr.id)),
        stock.on("price", lambda _, event: trades.put(event.response)),
        kis.account().on("execution", lambda _, event: notices.put(event.response)),
    ]
    assert all(near_the_market(trades.get(timeout=PATIENCE).price) for _ in range(3))
    while subscribed.get(timeout=PATIENCE) != "H0STCNI0":
        pass

    order = stock.buy(price=60_000, qty=3)
    while not (notice := notices.get(timeout=PATIENCE)).executed_quantity:
        pass
    assert (notice.order_number.number, notice.executed_quantity, notice.price) == (order.number, 3, 60_000)
    trade(kis)
    assert shares(kis) == before + 3
    for ticket in tickets:
        ticket.unsubscribe()
    kis.websocket.disconnect()
    kis.discard()


if __name__ == "__main__":
    redirect(sys.argv[2])
    client = PyKis(
        id="sim-hts",
        account="12345678-01",
        appkey="sim-key-sim-key-sim-key-sim-key-0000",
        secretkey="sim-secret" * 18,
        keep_token=False,
    )
    (whole_round if sys.argv[1] == "round" else watch)(client)
