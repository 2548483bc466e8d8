//! `moorline demo`: three strategies share one quota on the simulator while things go wrong.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use moorline_sim::{KEY, OrderFault, SECRET, Sim, Sockets, Venue};
use tokio::time::{Instant, sleep_until};

use super::output::say;
use super::{Failure, Outcome};
use crate::prelude::*;
use crate::signals::Signals;
use crate::{Client, Event, Events, Settings};

const STRATEGIES: [(&str, &str); 3] = [("alpha", "KRW-BTC"), ("beta", "KRW-ETH"), ("gamma", "KRW-XRP")];
/// The story is told within this time, or within the whole run if that is shorter.
const STORY: Duration = Duration::from_secs(18);
/// A long run tells it again this often.
const AGAIN_EVERY: Duration = Duration::from_secs(30);
/// Ten years, in seconds.
const WITHOUT_END: u32 = 10 * 365 * 86_400;
/// Any free port, so that the demo never takes that of a real instance.
const ADMIN: &str = if cfg!(feature = "dashboard") { "[admin]\nlisten = \"127.0.0.1:0\"" } else { "" };

#[derive(Default)]
struct Tally {
    calls: AtomicU64,
    trades: AtomicU64,
    gaps: AtomicU64,
    must_panic: AtomicBool,
}

/// Polls its ticker as fast as it is allowed to, and counts trades.
struct Greedy {
    symbol: &'static str,
    tally: Arc<Tally>,
}

impl Greedy {
    fn poll(&mut self, cx: &mut Context) {
        let reply = cx.request("upbit", Request::get("/v1/ticker").param("markets", self.symbol));
        cx.then(reply, |this: &mut Greedy, reply, cx| {
            this.tally.calls.fetch_add(reply.is_ok().into(), Relaxed);
            assert!(!this.tally.must_panic.swap(false, Relaxed), "a bug in the strategy");
            this.poll(cx);
        });
    }
}

impl Strategy for Greedy {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("upbit", Channel::Trades, [self.symbol]);
        self.poll(cx);
    }

    fn on_trade(&mut self, _: &Trade, _: &mut Context) {
        self.tally.trades.fetch_add(1, Relaxed);
    }

    fn on_gap(&mut self, gap: &Gap, _: &mut Context) {
        self.tally.gaps.fetch_add((gap.channel == Channel::Trades).into(), Relaxed);
    }
}

pub(super) async fn run(seconds: Option<u32>, mut signals: Signals) -> Outcome {
    let sim = Sim::builder().delay(Duration::from_millis(3), Duration::from_millis(20)).start()?;
    let state = tempfile::tempdir()?;
    let state_dir = serde_json::json!(state.path().to_string_lossy());
    let settings = format!(
        "state_dir = {state_dir}\n{ADMIN}\n[venues.upbit]\nurl = \"{}\"\n\
         [venues.upbit.credentials.main]\nkey = \"{KEY}\"\nsecret = \"{SECRET}\"\ntrading = true",
        sim.url()
    );
    say(format_args!("A simulated Upbit at {} allows 10 ticker calls a second.", sim.url()))?;
    say("Three strategies each call it as fast as they can, and stream trades.\n")?;

    let tallies: [Arc<Tally>; 3] = Default::default();
    let mut runtime = Runtime::new(Settings::parse(&settings)?);
    for ((name, symbol), tally) in STRATEGIES.into_iter().zip(tallies.clone()) {
        runtime = runtime.strategy(name, move || Greedy { symbol, tally: tally.clone() });
    }
    let running = runtime.start()?;
    if let Some(address) = running.admin_address() {
        let until = seconds.map_or("until Ctrl-C".into(), |seconds| format!("for {seconds} seconds"));
        say(format_args!("Dashboard: http://{address}/ ({until})\n"))?;
    }
    let seconds = seconds.unwrap_or(WITHOUT_END);
    let (began, length) = (Instant::now(), Duration::from_secs(seconds.into()));
    let report = || {
        let calls = STRATEGIES
            .iter()
            .zip(&tallies)
            .map(|((name, _), tally)| format!("{name} {}", tally.calls.load(Relaxed)));
        let sum = |count: fn(&Tally) -> &AtomicU64| {
            tallies.iter().map(|tally| count(tally).load(Relaxed)).sum::<u64>()
        };
        let (calls, throttled) = (calls.collect::<Vec<_>>().join(", "), sim.score(Venue::Upbit).throttled);
        let (seconds, trades, gaps) =
            (began.elapsed().as_secs(), sum(|tally| &tally.trades), sum(|tally| &tally.gaps));
        say(format_args!(
            "[{seconds:>3}s] calls: {calls} | 429s: {throttled} | trades: {trades} | gaps: {gaps}"
        ))
    };
    let reports = async {
        for second in (2..seconds).step_by(2) {
            sleep_until(began + Duration::from_secs(second.into())).await;
            report()?;
        }
        sleep_until(began + length).await;
        Ok::<_, Failure>(())
    };
    let story = async {
        let (step, mut trader) = (STORY.min(length) / 4, running.client("trader"));
        for telling in 0..(seconds / AGAIN_EVERY.as_secs() as u32).max(1) {
            let began = began + telling * AGAIN_EVERY;
            sleep_until(began + step).await;
            say(
                ">>> The venue resets the market data socket. It comes back, and missed trades are refetched.",
            )?;
            sim.refuse_handshakes(Venue::Upbit, true);
            sim.reset_sockets(Venue::Upbit, Sockets::Public);
            sleep_until(began + step + step / 3).await;
            sim.refuse_handshakes(Venue::Upbit, false);
            sleep_until(began + 2 * step).await;
            let which = (telling as usize + 1) % STRATEGIES.len();
            say(format_args!(
                ">>> Strategy {} panics. It is restarted, and the others do not notice.",
                STRATEGIES[which].0
            ))?;
            tallies[which].must_panic.store(true, Relaxed);
            sleep_until(began + 3 * step).await;
            lose_a_reply(&sim, &mut trader, step / 2).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = async { tokio::try_join!(reports, story) } => drop(ended?),
        () = signals.next() => {}
    }
    report()?;
    let restarts: u64 = running.status().crashes.values().map(|crashes| crashes.restarts).sum();
    running.stop();
    let score = sim.score(Venue::Upbit);
    say(format_args!(
        "\nThe venue admitted {} calls and throttled {}. Restarts: {restarts}.",
        score.admitted, score.throttled
    ))?;
    Ok(if score.throttled + score.banned == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn lose_a_reply(sim: &Sim, (client, events): &mut (Client, Events), query_lag: Duration) -> Outcome {
    say(
        ">>> An order is filled, but its reply is lost and the private socket is down. It is not sent again.",
    )?;
    sim.refuse_private_handshakes(Venue::Upbit, true);
    sim.reset_sockets(Venue::Upbit, Sockets::Private);
    sim.set_query_lag(Venue::Upbit, query_lag);
    sim.fault_next_order(Venue::Upbit, OrderFault::ExecutedThenReset);
    client.place("upbit", NewOrder::spend("KRW-BTC", Amount(50_000.into())));
    while let Some(event) = events.recv().await {
        if let Event::Order(order) = event {
            say(format_args!(
                "    the order is {}; orders at the venue: {}",
                order.state,
                sim.orders(Venue::Upbit).len()
            ))?;
            if order.state.is_final() {
                break;
            }
        }
    }
    sim.refuse_private_handshakes(Venue::Upbit, false);
    Ok(ExitCode::SUCCESS)
}
