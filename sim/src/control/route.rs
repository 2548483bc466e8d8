//! The controls over HTTP, under `/sim/`.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::core::http::{Params, Reply, Request};
use crate::{MarketHours, OrderFault, Sim, SimError, Sockets, Venue, World};

const FAULTS: &str = "reset, half-open, mute, shutdown, pad, lose-ack, accept-then-close, refuse, throttle, ban, \
                      delay, clock, rate, price, lost-reply, order-error, query-lag, kill-token, market";

pub fn answer(world: &Arc<World>, request: &Request) -> Reply {
    // A second handle on the running simulator, which does not own its thread.
    let sim = Sim { world: world.clone(), address: ([127, 0, 0, 1], 0).into(), tls: false, server: None };
    let error = |status, message: &str| Reply::json(status, json!({ "error": message }));
    match (request.method.as_str(), request.path.strip_prefix("/sim/fault/")) {
        // Browsers send this, and a web page has no business here.
        ("POST", Some(_)) if request.header("origin").is_some() => error(403, "send no Origin header"),
        ("POST", Some(name)) => match inject(&sim, name, &request.query_params()) {
            Ok(()) => Reply::json(200, json!({ "injected": name })),
            Err(problem) => error(400, &problem.to_string()),
        },
        ("GET", _) if request.path == "/sim/score" => {
            let scores = Venue::EVERY.map(|venue| (venue.name().to_owned(), json!(sim.score(venue))));
            Reply::json(200, Value::Object(Map::from_iter(scores)))
        }
        _ => error(404, "no venue has this path; the controls are GET /sim/score and POST /sim/fault/<name>"),
    }
}

fn value<T: FromStr>(params: &Params, name: &str, default: Option<T>) -> Result<T, SimError> {
    let value = params.get(name).map_or(default, |text| text.parse().ok());
    value.ok_or_else(|| SimError::Invalid(format!("give a valid `{name}` in the query")))
}

fn inject(sim: &Sim, name: &str, params: &Params) -> Result<(), SimError> {
    let millis = |default: u32| value(params, "ms", Some(default)).map(|ms| Duration::from_millis(ms.into()));
    let symbol = params.get("symbol");
    let venues: Vec<Venue> = (Venue::EVERY.into_iter())
        .filter(|venue| params.get("venue").is_none_or(|wanted| wanted == venue.name()))
        .filter(|&venue| symbol.is_none_or(|symbol| sim.world.lock(venue).market.find(symbol).is_some()))
        .collect();
    if venues.is_empty() {
        return Err(SimError::Invalid("no venue matches: check `venue` and `symbol`".into()));
    }
    for venue in venues {
        match name {
            "reset" => _ = sim.reset_sockets(venue, Sockets::All),
            "half-open" => _ = sim.half_open_sockets(venue, Sockets::All),
            "mute" => match params.get("topic") {
                Some(topic) => _ = sim.mute_topic(venue, topic),
                None => _ = sim.mute_sockets(venue, Sockets::All),
            },
            "shutdown" => _ = sim.announce_shutdown(venue, Sockets::All, millis(5_000)?),
            "pad" => _ = sim.pad_messages(venue, Sockets::All, value(params, "count", Some(1))?, 240_000),
            "lose-ack" => sim.lose_acks(venue, value(params, "count", Some(1))?),
            "accept-then-close" => sim.accept_then_close(venue, value(params, "on", Some(true))?),
            "refuse" => sim.refuse_handshakes(venue, value(params, "on", Some(true))?),
            "throttle" => sim.force_throttle(venue, millis(5_000)?),
            "ban" => sim.force_ban(venue, millis(120_000)?),
            "delay" => sim.set_delay(Duration::ZERO, millis(300)?),
            "clock" => sim.world.lock(venue).clock_offset = value::<i32>(params, "ms", None)?.into(),
            "rate" => match (symbol, value(params, "per_second", None)?) {
                (Some(symbol), rate) => sim.set_trade_rate(venue, symbol, rate)?,
                (None, rate) => sim.set_trade_rates(venue, rate)?,
            },
            "price" => {
                sim.set_price(venue, &value::<String>(params, "symbol", None)?, value(params, "to", None)?)?
            }
            "lost-reply" => sim.fault_next_order(venue, OrderFault::ExecutedThenReset),
            "order-error" => sim.fault_next_order(venue, OrderFault::ExecutedThenError),
            "query-lag" => sim.set_query_lag(venue, millis(2_000)?),
            "kill-token" => sim.kill_tokens(venue),
            "market" => {
                let open = value(params, "open", None)?;
                sim.set_market_hours(venue, if open { MarketHours::Open } else { MarketHours::Closed });
            }
            _ => return Err(SimError::unknown("fault", name, format!("it has {FAULTS}"))),
        }
    }
    Ok(())
}
