//! Prints trades. Run `moorline init sim`, start `moorline sim`, and then `cargo run --example hello`.
use moorline::prelude::*;

struct Hello;

impl Strategy for Hello {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("binance", Channel::Trades, ["BTCUSDT"]);
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        println!("{} {} {} at {}", trade.symbol, trade.side, trade.size, trade.price);
    }
}

fn main() -> Result<(), Error> {
    Runtime::from_file("moorline.toml")?.strategy("hello", || Hello).run()
}
