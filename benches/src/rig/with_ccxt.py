"""ccxt at its quickest: orjson, uvloop and no limiter. Arguments: JOB ADDRESS KEY SECRET [MARK...]"""

import asyncio
import importlib
import json
import sys
import time
from typing import Any

import ccxt.pro  # type: ignore[import-untyped]
from ccxt.async_support.base.ws.cache import ArrayCache  # type: ignore[import-untyped]

SYMBOLS_A_SOCKET = 200


async def read(exchange: Any, symbols: list[str]) -> None:
    """Each line names a range of orders to read. The answer is the microseconds of each, and their sum."""
    market = exchange.market(symbols[0])["id"]
    for line in sys.stdin:
        times, total = [], 0
        for number in range(*map(int, line.split())):
            began = time.perf_counter()
            order = await exchange.private_get_order({"symbol": market, "orderId": number})
            total += int(order["price"])
            times.append((time.perf_counter() - began) * 1e6)
        print(json.dumps([times, total]), flush=True)


async def order(exchange: Any, symbols: list[str]) -> None:
    """Answers each trade with an order at its price."""
    while True:
        price = (await exchange.watch_trades(symbols[0]))[-1]["price"]
        await exchange.create_order(symbols[0], "limit", "buy", 1, price, {"timeInForce": "IOC"})


async def stream(exchange: Any, symbols: list[str]) -> None:
    """Prints the count and the sum of sizes at each mark.

    It sums as ccxt caches each trade, so ccxt is spared waking a consumer and can miss none.
    """
    marks, count, total = set(map(int, sys.argv[5:])), 0, 0

    class Summing(ArrayCache):  # type: ignore[misc]
        def append(self, trade: dict[str, Any]) -> None:
            nonlocal count, total
            super().append(trade)
            count, total = count + 1, total + round(trade["amount"] * 1e8)
            if count in marks:
                print(json.dumps([count, total]), flush=True)

    exchange.trades.update({symbol: Summing(1000) for symbol in symbols})
    groups = [symbols[at : at + SYMBOLS_A_SOCKET] for at in range(0, len(symbols), SYMBOLS_A_SOCKET)]
    await asyncio.gather(*map(exchange.watch_trades_for_symbols, groups))
    await asyncio.Event().wait()


async def main(job: str, address: str, key: str, secret: str) -> None:
    options = {
        "fetchMarkets": {"types": ["spot"]},
        "fetchCurrencies": False,
        "fetchMargins": False,
        "name": "aggTrade",
        "watchTrades": {"name": "aggTrade"},
    }
    exchange = ccxt.pro.binance(
        {"apiKey": key, "secret": secret, "enableRateLimit": False, "options": options}
    )
    # The whole table is replaced, so no live address is left. ccxt knows a spot socket by `/stream`.
    rest = f"http://{address}/api/v3"
    exchange.urls["api"] = {"public": rest, "private": rest, "ws": {"spot": f"ws://{address}/stream/ws"}}
    async with exchange:
        symbols = list(await exchange.load_markets())
        await {"read": read, "order": order, "stream": stream}[job](exchange, symbols)


if __name__ == "__main__":
    # ccxt takes orjson if it is there. Without it the race would be unfair, so its absence is an error.
    importlib.import_module("orjson")
    importlib.import_module("uvloop").run(main(*sys.argv[1:5]))
