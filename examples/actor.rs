//! A plain actix actor in its own system, using Moorline by messages.
//! Start `moorline sim`, and then `cargo run --example actor`.

use moorline::actix::prelude::*;
use moorline::port::{Call, Subscribe};
use moorline::{Channel, Error, Event, Request, Runtime};

struct Spreads;

impl Actor for Spreads {
    type Context = Context<Self>;
}

impl Supervised for Spreads {}

impl Handler<Event> for Spreads {
    type Result = ();

    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        match event {
            Event::Quote(quote) => println!("{} spread {}", quote.symbol, quote.ask - quote.bid),
            Event::Feed(change) => println!("{} {} is {}", change.venue, change.channel, change.state),
            _ => {}
        }
    }
}

fn main() -> Result<(), Error> {
    moorline::init_logs();
    System::new().block_on(async {
        let running = Runtime::from_file("config/sim.toml")?.start()?;
        let spreads = running.supervise("spreads", Spreads);
        let port = running.port("spreads", spreads.recipient());
        port.do_send(Subscribe::new("upbit", Channel::Quotes, &["KRW-BTC"]));
        match port.send(Call("upbit".into(), Request::get("/v1/accounts"))).await {
            Ok(Ok(reply)) => println!("accounts: {}", String::from_utf8_lossy(reply.body())),
            failure => eprintln!("{failure:?}"),
        }
        running.until_stopped().await
    })
}
