"""The load through unmodified ccxt with its own limiter on. Arguments: the bot as JSON, its index."""

import asyncio
import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Awaitable

import ccxt.async_support as ccxt  # type: ignore[import-untyped]

CALLERS = 30
QUEUED_READS = 300
CANCEL_AFTER = 0.5


async def send(call: Awaitable[object]) -> None:
    """Fails only if the venue was not reached, or refused the signature."""
    try:
        await call
    except ccxt.AuthenticationError:
        raise
    except ccxt.BaseError as error:
        if "429" not in str(error) and "too_many" not in str(error) and "not_found" not in str(error):
            raise


async def main(url: str, job: str, index: str) -> None:
    upbit = ccxt.upbit({"apiKey": "sim-key", "secret": "sim-secret"})
    upbit.urls["api"] = dict.fromkeys(upbit.urls["api"], url)
    serial = itertools.count()

    async def caller() -> None:
        while True:
            await send(upbit.public_get_ticker({"markets": "KRW-BTC", "bot": index, "n": next(serial)}))

    async with upbit:
        if job == "Cancel":
            reads = [send(upbit.private_get_accounts({"n": n})) for n in range(QUEUED_READS)]
            reading = asyncio.gather(*reads)
            await asyncio.sleep(CANCEL_AFTER)
            asked = time.monotonic()
            await send(upbit.private_delete_order({"identifier": "none"}))
            print(json.dumps({"cancel_ms": (time.monotonic() - asked) * 1000}), flush=True)
            await reading
        else:
            print(json.dumps({"cancel_ms": None}), flush=True)
            await asyncio.gather(*(caller() for _ in range(CALLERS)))


def end_with_parent() -> None:
    """The parent holds our input open for as long as it lives."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    bot = json.loads(sys.argv[1])
    asyncio.run(main(bot["url"], bot["job"], sys.argv[2]))
