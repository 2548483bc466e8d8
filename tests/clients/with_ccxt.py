"""Drives the simulator's Binance and Upbit with unmodified ccxt. Usage: with_ccxt.py URL"""

import asyncio
import re
import sys
from typing import Any

import ccxt.pro  # type: ignore[import-untyped]


def redirect(urls: Any, origin: str) -> Any:
    """Points every address in a nested table at the origin, keeping its path."""
    if isinstance(urls, dict):
        return {name: redirect(url, origin) for name, url in urls.items()}
    scheme = "ws" if urls.startswith("ws") else "http"
    return re.sub(r"^\w+://[^/]+", origin.replace("http", scheme, 1), urls)


async def check(exchange: Any, origin: str, symbol: str, price: float) -> None:
    """Reads, streams and trades a symbol whose price is near the one given."""
    exchange.urls["api"] = redirect(exchange.urls["api"], origin)
    exchange.apiKey, exchange.secret = "sim-key", "sim-secret"
    async with exchange:
        market = (await exchange.load_markets())[symbol]
        assert market["spot"] and market["active"]
        assert abs((await exchange.fetch_ticker(symbol))["last"] / price - 1) < 0.01
        book = await exchange.fetch_order_book(symbol)
        assert book["bids"][1][0] < book["bids"][0][0] < book["asks"][0][0]
        assert len(await exchange.fetch_ohlcv(symbol, "1m", limit=50)) >= 49

        trades: dict[str, float] = {}
        while len(trades) < 3:
            trades |= {trade["id"]: trade["price"] for trade in await exchange.watch_trades(symbol)}
        assert all(abs(seen / price - 1) < 0.01 for seen in trades.values())

        before = (await exchange.fetch_balance())[market["quote"]]
        assert before["free"] > 0 and before["used"] == 0
        placed = await exchange.create_order(
            symbol, "limit", "buy", 0.01, price / 2, {"clientOrderId": "ccxt-1"}
        )
        order = await exchange.fetch_order(placed["id"], symbol)
        assert (order["status"], order["price"], order["amount"]) == ("open", price / 2, 0.01)
        assert order["clientOrderId"] == "ccxt-1"
        assert [order["id"] for order in await exchange.fetch_open_orders(symbol)] == [placed["id"]]
        assert (await exchange.fetch_balance())[market["quote"]]["used"] >= 0.01 * price / 2

        await exchange.cancel_order(placed["id"], symbol)
        assert (await exchange.fetch_order(placed["id"], symbol))["status"] == "canceled"
        assert (await exchange.fetch_balance())[market["quote"]] == before


async def main(origin: str) -> None:
    spot_only = {"fetchMarkets": {"types": ["spot"]}, "fetchCurrencies": False, "fetchMargins": False}
    await check(ccxt.pro.binance({"options": spot_only}), origin, "BTC/USDT", 60_000)
    await check(ccxt.pro.upbit(), origin, "BTC/KRW", 90_000_000)


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(main(sys.argv[1]), timeout=120))
