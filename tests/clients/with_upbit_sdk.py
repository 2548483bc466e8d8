"""Drives the simulator's Upbit with the unmodified official SDK. Usage: with_upbit_sdk.py URL"""

import json
import sys
from decimal import Decimal
from typing import Any

from upbit import Upbit

MARKET = "KRW-BTC"
PATIENCE = 30


def near_the_market(price: object) -> bool:
    return abs(Decimal(str(price)) - 90_000_000) < 900_000


def locked_won(client: Upbit) -> Decimal:
    (won,) = (account for account in client.accounts.list() if account.currency == "KRW")
    assert Decimal(won.balance) > 0
    return Decimal(won.locked)


def read(client: Upbit) -> None:
    assert MARKET in [pair.market for pair in client.trading_pairs.list()]
    (ticker,) = client.tickers.list_by_trading_pairs(markets=MARKET)
    assert ticker.market == MARKET and near_the_market(ticker.trade_price)
    with client.ws_public.connect_public() as socket:
        socket.send_raw(json.dumps([{"ticket": "trades"}, {"type": "trade", "codes": [MARKET]}]))
        trades: list[Any] = [socket.parse_event(socket.recv_bytes(timeout=PATIENCE)) for _ in range(3)]
    assert [trade.stream_type for trade in trades] == ["SNAPSHOT", "REALTIME", "REALTIME"]
    assert len({trade.sequential_id for trade in trades}) == 3
    assert all(trade.code == MARKET and near_the_market(trade.trade_price) for trade in trades)


def trade(client: Upbit) -> None:
    with client.ws_private.connect_private() as socket:
        socket.send_raw(json.dumps([{"ticket": "orders"}, {"type": "myOrder"}]))
        socket.send_raw(json.dumps([{"ticket": "confirm"}, {"method": "LIST_SUBSCRIPTIONS"}]))
        assert json.loads(socket.recv_bytes(timeout=PATIENCE))["result"] == [{"type": "myOrder"}]

        placed = client.orders.create(
            market=MARKET, side="bid", ord_type="limit", price="45000000", volume="0.01", identifier="sdk-1"
        )
        order = client.orders.retrieve(identifier="sdk-1")
        assert (order.uuid, order.state, order.price) == (placed.uuid, "wait", "45000000")
        assert [order.uuid for order in client.orders.list_open(states=["wait", "watch"])] == [placed.uuid]
        assert locked_won(client) == 450_225

        client.orders.cancel(uuid=placed.uuid)
        assert client.orders.retrieve(uuid=placed.uuid).state == "cancel"
        assert locked_won(client) == 0
        events: list[Any] = [socket.parse_event(socket.recv_bytes(timeout=PATIENCE)) for _ in range(2)]
    assert [(event.uuid, event.state) for event in events] == [(placed.uuid, "wait"), (placed.uuid, "cancel")]


if __name__ == "__main__":
    with Upbit(access_key="sim-key", secret_key="sim-secret", base_url=sys.argv[1], max_retries=0) as upbit:
        read(upbit)
        trade(upbit)
