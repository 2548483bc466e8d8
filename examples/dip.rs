//! Buys once when the price falls to a level, with a test against the simulator: `cargo test --example dip`.
use moorline::prelude::*;

#[derive(Clone, serde::Deserialize)]
struct Dip {
    below: Decimal,
    size: Decimal,
    #[serde(skip)]
    ordered: bool,
}

impl Strategy for Dip {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("binance", Channel::Quotes, ["BTCUSDT"]);
    }

    fn on_quote(&mut self, quote: &Quote, cx: &mut Context) {
        if quote.ask <= self.below && !self.ordered {
            self.ordered = true;
            cx.place("binance", NewOrder::limit(Side::Buy, quote.symbol, self.size, self.below));
        }
    }

    fn on_order(&mut self, order: &Order, cx: &mut Context) {
        // After a restart, this is how it learns of the order that it had placed.
        self.ordered = true;
        println!("the order is {}", order.state);
        if order.state.is_final() {
            cx.shut_down();
        }
    }
}

fn main() -> Result<(), Error> {
    Runtime::from_file("moorline.toml")?.strategy_with("dip", |dip: Dip| dip).run()
}

#[test]
fn it_buys_once_though_the_reply_is_lost() -> Result<(), Box<dyn std::error::Error>> {
    use moorline::sim::{OrderFault, Sim, Venue};

    let (sim, folder) = (Sim::builder().start()?, tempfile::tempdir()?);
    let settings = moorline::Settings::parse(&format!(
        "state_dir = '{}'
        venues.binance.url = '{}'
        venues.binance.credentials.main = {{ key = 'sim-key', secret = 'sim-secret', trading = true }}
        strategies.dip = {{ below = '59000', size = '0.001' }}",
        folder.path().display(),
        sim.url()
    ))?;
    sim.fault_next_order(Venue::Binance, OrderFault::ExecutedThenReset);
    sim.set_price(Venue::Binance, "BTCUSDT", 58_000.into())?;

    Runtime::new(settings).strategy_with("dip", |dip: Dip| dip).run()?;

    let filled: Vec<_> = sim.orders(Venue::Binance).iter().map(|order| order.filled).collect();
    assert_eq!(filled, ["0.001".parse()?]);
    Ok(())
}
