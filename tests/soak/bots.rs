//! Other programs, through the lasting process's gateways: they read, stream and place orders.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;

use moorline::sim::Venue;
use serde_json::{Value, json};

use crate::bot::Bot;
use crate::fleet::Fleet;
use crate::held_up::{Millis, now};
use crate::reads::{crowded_venue, read};
use crate::support::{ms, secs, symbol};

/// What a bot has seen.
#[derive(Debug)]
pub enum Seen {
    /// When a read ended, and whether it worked.
    Read(Venue, Millis, bool),
    /// The trades of one socket, by their ids.
    Trades(Venue, Vec<u64>),
    /// An order's client id, and whether the answer said that it was placed. `None` if that is unknown.
    Order(Venue, String, Option<bool>),
}

impl Seen {
    pub fn as_read(&self) -> Option<(Venue, Millis, bool)> {
        if let Seen::Read(venue, at, worked) = *self { Some((venue, at, worked)) } else { None }
    }
}

pub struct Bots {
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Vec<Seen>>>,
}

impl Bots {
    pub fn start(fleet: &Fleet) -> Bots {
        type Turn = fn(&Bot, Venue, u32) -> Option<Seen>;
        let (stopping, mut threads) = (Arc::<AtomicBool>::default(), Vec::new());
        for venue in Venue::EVERY {
            let jobs: [(&str, Turn); 3] = [("reads", read_once), ("trades", place), ("streams", stream)];
            for (name, turn) in jobs.into_iter().take(if Venue::BROKERS.contains(&venue) { 1 } else { 3 }) {
                let (bot, stopping) =
                    (Bot::at(fleet.gateway(venue)).with("x-moorline-bot", name), stopping.clone());
                threads.push(std::thread::spawn(move || {
                    let turns = (0..).take_while(|_| !stopping.load(SeqCst));
                    turns.filter_map(|n| turn(&bot, venue, n)).collect()
                }));
            }
        }
        Bots { stopping, threads }
    }

    pub fn stop(self) -> Vec<Seen> {
        self.stopping.store(true, SeqCst);
        self.threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    }
}

/// The same bot, with a broker's token from the gateway.
fn log_in(bot: &Bot, venue: Venue) -> Option<Bot> {
    let (key, secret) = (&bot.key, &bot.secret);
    let answer = match venue {
        Venue::Binance | Venue::Upbit => return Some(bot.clone()),
        Venue::Kis => bot.post("/oauth2/tokenP", &json!({ "appkey": key, "appsecret": secret })),
        Venue::Kiwoom => bot.post("/oauth2/token", &json!({ "appkey": key, "secretkey": secret })),
        Venue::Ls => {
            bot.send("POST", "/oauth2/token", &format!("appkey={key}&appsecretkey={secret}")).answer()
        }
    };
    let reply: Value = serde_json::from_str(&answer.body).ok()?;
    let token = reply["access_token"].as_str().or(reply["token"].as_str())?;
    Some(bot.with("authorization", &format!("Bearer {token}")).with("appkey", key).with("appsecret", secret))
}

fn read_once(bot: &Bot, venue: Venue, n: u32) -> Option<Seen> {
    std::thread::sleep(if crowded_venue() == venue { ms(200) } else { secs(2) });
    let (request, mut bot) = (read(venue, n), log_in(bot, venue)?);
    for name in ["tr_id", "api-id", "tr_cd"] {
        bot = request.header_value(name).map_or(bot.clone(), |code| bot.with(name, code));
    }
    let target = format!("{}?{}", request.path(), request.query());
    let answer = match venue {
        Venue::Kiwoom => bot.post(request.path(), &json!({ "stk_cd": "005930" })),
        Venue::Ls => {
            bot.with("tr_cont", "N").post(request.path(), &json!({ "t1102InBlock": { "shcode": "005930" } }))
        }
        // It hangs up on one call in ten.
        _ if n % 10 == 9 => {
            bot.send("GET", &target, "");
            return None;
        }
        _ => bot.get(&target),
    };
    Some(Seen::Read(venue, now(), answer.status == 200))
}

/// The order crosses, so that Binance would take its id a second time.
fn place(bot: &Bot, venue: Venue, n: u32) -> Option<Seen> {
    std::thread::sleep(secs(2));
    let id = format!("bot-{n}");
    let answer = if venue == Venue::Binance {
        let terms = "symbol=BTCUSDT&side=BUY&type=LIMIT&timeInForce=IOC&quantity=0.001&price=66000";
        bot.binance("POST", "/api/v3/order", &format!("{terms}&newClientOrderId={id}")).answer()
    } else {
        let terms = "market=KRW-BTC&side=bid&ord_type=limit&volume=0.001&price=99000000";
        bot.upbit("POST", "/v1/orders", &format!("{terms}&identifier={id}")).answer()
    };
    let is_known = answer.status < 500 || answer.header("x-moorline") == Some("not-sent");
    Some(Seen::Order(venue, id, is_known.then_some(answer.status < 300)))
}

/// Takes up to twenty trades on a new socket.
fn stream(bot: &Bot, venue: Venue, _: u32) -> Option<Seen> {
    std::thread::sleep(ms(500));
    let mut socket = bot.dial(if venue == Venue::Binance { "/ws" } else { "/websocket/v1" }).ok()?;
    socket.say(if venue == Venue::Binance {
        json!({ "method": "SUBSCRIBE", "params": ["btcusdt@aggTrade"], "id": 1 })
    } else {
        json!([{ "ticket": "t" }, { "type": "trade", "codes": [symbol(venue)], "is_only_realtime": true }])
    });
    let messages = std::iter::from_fn(|| serde_json::from_str::<Value>(&socket.receive().ok()?).ok());
    let ids = messages.filter_map(|trade| trade["a"].as_u64().or(trade["sequential_id"].as_u64()));
    Some(Seen::Trades(venue, ids.take(20).collect()))
}
