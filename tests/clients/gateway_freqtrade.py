"""Unmodified freqtrade in its dry-run mode, through a Binance gateway. Usage: gateway_freqtrade.py URL"""

import json
import runpy
import sys
from pathlib import Path

import ccxt.pro  # type: ignore[import-untyped]
import loopback  # noqa: F401
from with_ccxt import redirect

STRATEGY = """
from freqtrade.strategy import IStrategy

class Always(IStrategy):
    timeframe, stoploss, minimal_roi, startup_candle_count = "1m", -0.5, {"0": 1}, 30

    def populate_indicators(self, dataframe, metadata):
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        return dataframe.assign(enter_long=1)

    def populate_exit_trend(self, dataframe, metadata):
        return dataframe.assign(exit_long=0)
"""

if __name__ == "__main__":
    pricing = {"price_side": "other", "use_order_book": True, "order_book_top": 1}
    config = {
        "dry_run": True,
        "initial_state": "running",
        "strategy": "Always",
        "stake_currency": "USDT",
        "stake_amount": 100,
        "max_open_trades": 2,
        "entry_pricing": pricing,
        "exit_pricing": pricing,
        "pairlists": [{"method": "StaticPairList"}],
        "internals": {"process_throttle_secs": 1},
        # With no Telegram, webhook or API server either, the exchange is all that it calls.
        "fiat_display_currency": "",
        "exchange": {
            "name": "binance",
            "pair_whitelist": ["BTC/USDT", "ETH/USDT"],
            "ccxt_config": {
                "enableRateLimit": False,
                "timeout": 45_000,
                "options": {"fetchMarkets": {"types": ["spot"]}},
                "urls": {"api": redirect(ccxt.pro.binance().urls["api"], f"{sys.argv[1]}/bot/freqtrade")},
            },
        },
    }
    Path("user_data/strategies").mkdir(parents=True)
    Path("user_data/strategies/always.py").write_text(STRATEGY)
    Path("config.json").write_text(json.dumps(config))
    sys.argv = ["freqtrade", "trade", "--config", "config.json"]
    runpy.run_module("freqtrade", run_name="__main__")
