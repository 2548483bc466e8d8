//! Tokens: one for every process and restart, replaced once, and never shown.

use moorline::sim::{RestFault, SECRET, Venue};
use moorline::status::Trouble;
use moorline::{CallError, Channel, Event, FeedError, FeedState, NotSent, Source};

use super::{SAMSUNG, quiet, read, settings, until_feed};
use crate::support::{Process, Rig, events_until, eventually, ms, secs};

at_each_broker!(
    five_starts_in_a_minute_with_two_at_once_cost_one_token,
    a_rejected_token_is_replaced_once_and_never_in_a_loop,
    a_socket_whose_token_is_refused_gets_one_new_one,
    a_wrong_secret_is_asked_about_once_and_never_shown,
);

/// KIS's minute between tokens is cut to a fifth of a second, on both sides.
fn hasty(venue: Venue) -> (Rig, String) {
    let rig =
        Rig::new(quiet().rules(venue, |rules| rules.token_interval = rules.token_interval.min(ms(200))));
    let toml = settings(&rig, venue, "limits.token.per = \"300ms\"");
    (rig, toml)
}

fn five_starts_in_a_minute_with_two_at_once_cost_one_token(venue: Venue) {
    let rig = Rig::new(quiet().delay(ms(50), ms(100)));
    rig.write(&settings(&rig, venue, ""));
    for at_once in [2, 1, 1, 1] {
        let starts: Vec<_> =
            (0..at_once).map(|_| rig.command(&format!("balances {} --json", venue.name()))).collect();
        for mut start in starts {
            assert_eq!(start.wait(), Some(0));
            assert!(start.stdout().contains("KRW"));
        }
    }
    let score = rig.sim.score(venue);
    assert_eq!((score.token_requests, score.bad_tokens, score.throttled), (1, 0, 0));

    let files = std::fs::read_dir(rig.folder().join("state")).unwrap().map(|file| file.unwrap().path());
    let stored: Vec<u8> =
        files.filter(|path| path.is_file()).flat_map(|path| std::fs::read(path).unwrap()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("\"sealed\"") && !stored.contains("sim-token-"));
}

fn a_rejected_token_is_replaced_once_and_never_in_a_loop(venue: Venue) {
    let (rig, toml) = hasty(venue);
    let running = rig.start(&toml);
    let (client, _) = running.client("test");
    let burst = || Vec::from_iter((0..6).map(|n| client.request(venue.name(), read(venue, n))));
    client.limits(venue.name()).wait().unwrap();
    client.request(venue.name(), read(venue, 0)).wait().unwrap();

    rig.sim.kill_tokens(venue);
    burst().into_iter().for_each(|call| drop(call.wait().unwrap()));
    assert_eq!(rig.sim.score(venue).token_requests, 2);

    rig.sim.kill_tokens(venue);
    for call in burst().into_iter().chain(burst()) {
        assert!(matches!(call.wait(), Err(CallError::NotSent(NotSent::NoToken(_)))));
    }
    assert_eq!(rig.sim.score(venue).token_requests, 2);
    eventually("a problem that alerts", || {
        running.status().problems.iter().any(|problem| problem.kind == Trouble::CredentialRefused)
    });
}

fn a_socket_whose_token_is_refused_gets_one_new_one(venue: Venue) {
    let (rig, toml) = hasty(venue);
    rig.sim.set_trade_rate(venue, SAMSUNG, 20.0).unwrap();
    let running = rig.start(&toml);
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    until_feed(&mut events, FeedState::Live);
    rig.sim.kill_tokens(venue);
    rig.sim.void_approval_keys();
    rig.sim.reset_sockets(venue, moorline::sim::Sockets::All);
    events_until(&mut events, "a gap", |event| matches!(event, Event::Gap(_)));
    events_until(
        &mut events,
        "a trade",
        |event| matches!(event, Event::Trade(trade) if trade.source == Source::Stream),
    );
    let score = rig.sim.score(venue);
    assert_eq!(if venue == Venue::Kis { score.approval_keys } else { score.token_requests }, 2);
}

fn a_wrong_secret_is_asked_about_once_and_never_shown(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, "").replace(SECRET, "not-the-secret"));
    let (client, mut events) = running.client("test");
    for n in 0..5 {
        let error = client.request(venue.name(), read(venue, n)).wait().unwrap_err();
        assert!(matches!(error, CallError::BadCredential(_)), "{error}");
    }
    assert_eq!(rig.sim.score(venue).token_requests, 1);
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    let Some(Event::Feed(change)) = until_feed(&mut events, FeedState::Failed).pop() else { unreachable!() };
    assert!(matches!(change.error, Some(FeedError::BadCredential(_))));
    assert!(!rig.logs.text().contains("not-the-secret"));
}

#[test]
fn an_expiry_in_korean_time_is_met_by_a_renewal_in_any_zone() {
    for zone in ["UTC", "America/Los_Angeles", "Pacific/Kiritimati"] {
        let rig = Rig::new(quiet());
        rig.write(&settings(&rig, Venue::Kis, ""));
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_moorline"));
        let command =
            command.args(["watch", "kis", "candles:1d", SAMSUNG, "--warm-up", "1"]).current_dir(rig.folder());
        let process = Process::start(command.env("TZ", zone).env("NO_COLOR", "1").env_remove("RUST_LOG"));
        eventually("a token", || process.stderr().contains("expires="));
        let stderr = process.stderr();
        let expires = stderr.split("expires=").nth(1).unwrap().split_whitespace().next().unwrap();
        let life = expires.parse::<moorline::Timestamp>().unwrap().duration_since(moorline::Timestamp::now());
        assert!((1435..=1440).contains(&life.as_mins()), "{zone}: {life}");
    }
}

#[test]
fn kis_tokens_are_renewed_before_they_expire() {
    let (rig, toml) = hasty(Venue::Kis);
    rig.sim.set_rules(Venue::Kis, |rules| (rules.token_lifetime, rules.same_token_for) = (secs(8), ms(0)));
    let running = rig.start(&toml);
    let (client, _) = running.client("test");
    eventually("a second token", || {
        client.request("kis", read(Venue::Kis, 0)).wait().unwrap();
        rig.sim.score(Venue::Kis).tokens_issued == 2
    });
    let score = rig.sim.score(Venue::Kis);
    assert_eq!((score.token_requests, score.bad_tokens), (2, 0));
}

#[test]
fn calls_go_with_the_old_token_while_its_renewal_hangs() {
    let (rig, toml) = hasty(Venue::Kis);
    rig.sim.set_rules(Venue::Kis, |rules| rules.token_lifetime = secs(24));
    let running = rig.start(&format!("{toml}timeout = '100s'"));
    let (client, _) = running.client("test");
    let call = || drop(client.request("kis", read(Venue::Kis, 0).deadline(secs(30))).wait().unwrap());
    call();
    rig.sim.set_rules(Venue::Kis, |rules| rules.same_token_for = secs(600));
    rig.sim.script(Venue::Kis, "POST", "/oauth2/tokenP", 1, RestFault::Withhold);
    eventually("the renewal is asked for", || {
        call();
        rig.sim.score(Venue::Kis).token_requests == 2
    });
    call();
}

#[test]
fn when_another_program_has_just_had_a_kis_token_we_wait_out_the_minute() {
    let (first, second) = (Rig::new(quiet()), tempfile::tempdir().unwrap());
    let toml = settings(&first, Venue::Kis, "");
    first.start(&toml).client("other").0.request("kis", read(Venue::Kis, 0)).wait().unwrap();
    let elsewhere = moorline::Settings::parse(&format!("state_dir = {:?}\n{toml}", second.path())).unwrap();
    let running = moorline::Runtime::new(elsewhere).start().unwrap();
    for n in 0..3 {
        let error = running
            .client("test")
            .0
            .request("kis", read(Venue::Kis, n).deadline(secs(20)))
            .wait()
            .unwrap_err();
        assert!(
            matches!(error, CallError::NotSent(NotSent::Deadline { retry_in }) if retry_in > secs(30)),
            "{error}"
        );
    }
    assert_eq!(first.sim.score(Venue::Kis).token_requests, 2);
}

#[test]
fn from_friday_to_monday_on_the_brokers_clock_costs_one_more_token_at_most() {
    for venue in Venue::BROKERS {
        let friday = quiet().clock(venue, "2099-01-09T15:29:00+09:00", 1.0);
        let rig = Rig::new(
            friday
                .market_hours(venue, moorline::sim::MarketHours::FollowClock)
                .trade_rate(venue, SAMSUNG, 20.0),
        );
        rig.write(&settings(&rig, venue, ""));
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_moorline"));
        let command =
            command.args(["watch", venue.name(), "trades", SAMSUNG, "--json"]).current_dir(rig.folder());
        let process = Process::start(command.env("TZ", "UTC"));
        let trades = || process.stdout().matches("\"type\":\"trade\"").count();
        eventually("Friday's trades", || trades() > 0);
        rig.sim.set_clock(venue, "2099-01-10T12:00:00+09:00", 1.0).unwrap();
        std::thread::sleep(secs(1));
        let by_saturday = trades();
        rig.sim.set_clock(venue, "2099-01-12T08:59:58+09:00", 1.0).unwrap();
        eventually("Monday's trades", || trades() > by_saturday);
        let score = rig.sim.score(venue);
        assert!(score.tokens_issued <= 2 && score.dials <= 3, "{score:?}");
    }
}

#[test]
fn a_live_ls_key_in_a_paper_file_does_not_kill_the_live_token() {
    let rig = Rig::new(quiet());
    let [live, paper] =
        ["", "environment = \"paper\""].map(|extra| rig.start(&settings(&rig, Venue::Ls, extra)));
    live.client("test").0.request("ls", read(Venue::Ls, 0)).wait().unwrap();
    let refused = paper.client("test").0.request("ls", read(Venue::Ls, 0)).wait();
    assert!(matches!(refused, Err(CallError::NotSent(NotSent::Forbidden(_)))));
    assert_eq!(rig.sim.score(Venue::Ls).token_requests, 1);
}
