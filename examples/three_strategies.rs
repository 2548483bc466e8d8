//! Three strategies on one account. Each asks as fast as it may, and together they stay inside the limit.
//! Start `moorline sim`, and then `cargo run --example three_strategies`.

use std::time::Duration;

use moorline::prelude::*;

struct Poller {
    market: &'static str,
    answers: u32,
}

impl Poller {
    fn ask(&mut self, cx: &mut Context) {
        let reply = cx.request("upbit", Request::get("/v1/orders/chance").param("market", self.market));
        cx.then(reply, |this: &mut Poller, reply, cx| match reply {
            Ok(_) => {
                this.answers += 1;
                this.ask(cx);
            }
            Err(error) => {
                eprintln!("{}: {error}", cx.name());
                cx.shut_down();
            }
        });
    }
}

impl Strategy for Poller {
    fn started(&mut self, cx: &mut Context) {
        cx.every(Duration::from_secs(1));
        self.ask(cx);
    }

    fn on_timer(&mut self, _: Timer, cx: &mut Context) {
        println!("{} got {} answers in the last second", cx.name(), std::mem::take(&mut self.answers));
    }
}

fn main() -> Result<(), Error> {
    Runtime::from_file("config/sim.toml")?
        .strategy("bitcoin", || Poller { market: "KRW-BTC", answers: 0 })
        .strategy("ether", || Poller { market: "KRW-ETH", answers: 0 })
        .strategy("ripple", || Poller { market: "KRW-XRP", answers: 0 })
        .run()
}
