"""Unmodified ccxt through a gateway. Usage: gateway_ccxt.py round|flood EXCHANGE URL KEY SECRET [NUMBER]"""

import asyncio
import itertools
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import ccxt.pro  # type: ignore[import-untyped]
import loopback  # noqa: F401
from with_ccxt import redirect


def connect(name: str, gateway: str, key: str, secret: str, **options: bool) -> Any:
    exchange = getattr(ccxt.pro, name)(
        {
            "apiKey": key,
            "secret": secret,
            "enableRateLimit": False,
            "timeout": 45_000,
            "options": {"fetchMarkets": {"types": ["spot"]}, **options},
        }
    )
    exchange.urls["api"] = redirect(exchange.urls["api"], gateway)
    return exchange


async def whole_round(exchange: Any, symbol: str, price: float) -> None:
    """The test fills the first order once it sees it."""
    market = (await exchange.load_markets())[symbol]
    assert abs((await exchange.watch_trades(symbol))[0]["price"] / price - 1) < 0.01
    book = await exchange.watch_order_book(symbol)
    assert book["bids"][0][0] < book["asks"][0][0]
    before = (await exchange.fetch_balance())[market["base"]]["total"]

    async def until_filled() -> Any:
        while True:
            for order in await exchange.watch_orders(symbol):
                if order["status"] == "closed":
                    return order

    filled = asyncio.create_task(until_filled())
    # ccxt does not say when a subscription is in force.
    await asyncio.sleep(3)
    first = await exchange.create_order(symbol, "limit", "buy", 0.01, price / 2)
    assert (await filled)["id"] == first["id"]
    assert (await exchange.fetch_order(first["id"], symbol))["filled"] == 0.01

    second = await exchange.create_order(symbol, "limit", "buy", 0.01, price / 2)
    assert [order["id"] for order in await exchange.fetch_open_orders(symbol)] == [second["id"]]
    await exchange.cancel_order(second["id"], symbol)
    assert (await exchange.fetch_order(second["id"], symbol))["status"] == "canceled"
    assert 0.009 < (await exchange.fetch_balance())[market["base"]]["total"] - before < 0.011


async def flood(exchange: Any, symbol: str, number: int) -> None:
    """Keeps four calls waiting, no two of them alike, until it is killed."""
    await exchange.load_markets()
    calls: list[Callable[[int], Awaitable[Any]]] = [
        lambda n: exchange.fetch_ohlcv(symbol, "1m", limit=1 + 3 * (n % 50) + number),
        lambda n: exchange.fetch_order_book(symbol, 1 + n % 50),
        lambda n: exchange.fetch_trades(symbol, limit=1 + n % 50),
        lambda n: exchange.publicGetTrades({"symbol": "BTCUSDT", "limit": 1 + n % 50}),
        lambda n: exchange.fetch_balance(),
        lambda n: exchange.fetch_open_orders(symbol),
    ]
    call, counter = calls[number if exchange.id == "binance" else 0], itertools.count()

    async def keep_calling() -> None:
        for n in counter:
            await call(n)

    print("begun")
    await asyncio.gather(*(keep_calling() for _ in range(4)))


async def main(mode: str, name: str, gateway: str, key: str, secret: str, number: str = "0") -> None:
    symbol, price = ("BTC/USDT", 60_000) if name == "binance" else ("BTC/KRW", 90_000_000)
    if mode == "round":
        async with connect(name, gateway, key, secret) as exchange:
            await whole_round(exchange, symbol, price)
    else:
        # The simulator has no wallet calls.
        async with connect(name, gateway, key, secret, fetchCurrencies=False, fetchMargins=False) as exchange:
            await flood(exchange, symbol, int(number))


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), timeout=180))
