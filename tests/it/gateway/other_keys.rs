//! What a key that is not in the file may do, and who may move money.

use moorline::sim::Venue::{Binance, Kis, Kiwoom, Ls, Upbit};
use moorline::sim::{KEY, RestFault, SECRET, Venue};
use moorline::status::{Incident, Trouble};
use moorline::{CallError, NotSent, Request};
use serde_json::json;

use super::bot::{Answer, Bot};
use super::brokers::{gets_a_quote, kis_call, logged_in, oauth, options, token};
use super::orders::{assert_not_sent, order};
use super::permits::ask;
use super::streams::account;
use super::{ANY_PORT, arrived, quiet, serve, start};
use crate::support::{Rig, eventually};

const WITHDRAWALS: [(Venue, &str); 2] =
    [(Binance, "/sapi/v1/capital/withdraw/apply"), (Upbit, "/v1/withdraws/coin")];

pub(super) fn stranger(rig: &Rig, venue: Venue, bot: &Bot) -> Bot {
    rig.sim.add_key(venue, "other", "other-key", "other-secret");
    bot.with_key("other-key", "other-secret")
}

pub(super) fn signed(bot: &Bot, venue: Venue, method: &str, path: &str, query: &str) -> Answer {
    if venue == Binance { bot.binance(method, path, query) } else { bot.upbit(method, path, query) }.answer()
}

pub(super) fn was_sent(answer: &Answer) -> bool {
    answer.header("x-moorline").is_none()
}

/// LS's list of symbols takes the listed key's token at the start. This waits for that, and clears the score.
pub(super) fn await_start(rig: &Rig, venue: Venue) {
    eventually("the symbols are read", || venue != Ls || !arrived(rig, Ls, "/stock/etc").is_empty());
    rig.sim.clear_score(venue);
}

/// Places an order, or cancels one, at a broker.
pub(super) fn broker_write(bot: &Bot, venue: Venue, cancel: bool) -> Answer {
    let (caller, path) = match (venue, cancel) {
        (Kis, false) => (kis_call(bot, "TTTC0012U"), "/uapi/domestic-stock/v1/trading/order-cash"),
        (Kis, true) => (kis_call(bot, "TTTC0013U"), "/uapi/domestic-stock/v1/trading/order-rvsecncl"),
        (Kiwoom, false) => (bot.with("api-id", "kt10000"), "/api/dostk/ordr"),
        (Kiwoom, true) => (bot.with("api-id", "kt10003"), "/api/dostk/ordr"),
        (_, false) => (bot.with("tr_cd", "CSPAT00601"), "/stock/order"),
        (_, true) => (bot.with("tr_cd", "CSPAT00801"), "/stock/order"),
    };
    caller.post(path, &json!({ "RVSE_CNCL_DVSN_CD": "02" }))
}

#[test]
fn a_token_that_cannot_be_traced_to_a_key_reads_and_cancels_only() {
    for venue in [Kiwoom, Ls] {
        let rig = quiet();
        rig.sim.set_rules(venue, |rules| rules.same_token_for = std::time::Duration::ZERO);
        let key = format!("{ANY_PORT}\ncredentials.main = {{ key = \"{KEY}\", secret = \"{SECRET}\" }}");
        let (_running, bot) = start(&rig, venue, &rig.public(venue, &key));
        await_start(&rig, venue);
        let shared = token(&bot, venue).unwrap();
        let mut own = None;
        eventually("the broker issues another", || {
            own = token(&Bot::at(rig.sim.address()), venue);
            own.as_ref().is_some_and(|own| *own != shared)
        });
        let bot = logged_in(&bot, &own.unwrap());
        let refusal = broker_write(&bot, venue, false);
        assert!(!was_sent(&refusal) && refusal.body.contains("ask the gateway"), "{refusal:?}");
        assert!(gets_a_quote(&bot, venue) && was_sent(&broker_write(&bot, venue, true)));
        let unlisted_read = match venue {
            Kiwoom => bot.with("api-id", "ka10030").post("/api/dostk/rkinfo", &json!({})),
            _ => bot.with("tr_cd", "t1404").post("/stock/market-data", &json!({})),
        };
        assert!(was_sent(&unlisted_read), "{unlisted_read:?}");
    }
}

#[test]
fn an_unlisted_key_moves_no_money_by_a_call_or_a_permit() {
    for (venue, path) in WITHDRAWALS {
        let rig = quiet();
        let (_running, bot) = start(&rig, venue, &rig.public(venue, ANY_PORT));
        for path in [path, &format!("{path}/new")] {
            assert_not_sent(&signed(&bot, venue, "POST", path, "amount=1"), "withdrawals = true");
            assert_eq!(ask(&bot, "POST", path).status, 403);
            assert!(arrived(&rig, venue, path).is_empty());
        }
        assert!(order(&bot, venue, "0.01").status < 300);
        if venue == Binance {
            assert!(was_sent(&signed(&bot, venue, "POST", "/sapi/v1/margin/order", "symbol=BTCUSDT")));
        }
    }
}

#[test]
fn no_money_moves_under_a_halt_by_any_route() {
    for (venue, path) in WITHDRAWALS {
        let rig = quiet();
        rig.sim.script(venue, "POST", path, 9, RestFault::reply(200, &[], "{}"));
        let (running, bot) = serve(&rig, venue, "credentials.main.withdrawals = true");
        let (client, _events) = running.client("strategy");
        assert_eq!(signed(&bot, venue, "POST", path, "amount=1").status, 200);
        assert_eq!(rig.command("halt").wait(), Some(0));
        eventually("the halt is known", || ask(&bot, "POST", path).status == 403);
        assert_not_sent(&signed(&bot, venue, "POST", path, "amount=1"), "halted");
        let raw = client.request(venue.name(), Request::post(path)).wait();
        assert!(matches!(raw, Err(CallError::NotSent(NotSent::Halted))), "{raw:?}");
        let permit = client.permit(venue.name(), Request::post(path)).wait();
        assert!(matches!(permit, Err(CallError::NotSent(NotSent::Halted))), "{permit:?}");
        assert_eq!(arrived(&rig, venue, path).len(), 1);
        if venue == Upbit {
            assert!(was_sent(&signed(&bot, venue, "DELETE", path, "uuid=1")), "one can be called back");
        }
    }
}

#[test]
fn caps_on_orders_do_not_stop_a_withdrawal() {
    let rig = quiet();
    let (_running, bot) =
        serve(&rig, Upbit, "credentials.main.withdrawals = true\ncredentials.main.max_open_orders = 1");
    assert!(was_sent(&signed(&bot, Upbit, "POST", "/v1/withdraws/coin", "amount=1")));
}

#[test]
fn other_keys_limits_calls_and_sockets_at_an_exchange() {
    for (venue, read, cancel) in
        [(Binance, "/api/v3/account", "/api/v3/order"), (Upbit, "/v1/accounts", "/v1/order")]
    {
        for (setting, trades, reads) in
            [("trade", true, true), (" Read ", false, true), ("none", false, false)]
        {
            let rig = quiet();
            let (_running, listed) = serve(&rig, venue, &format!("bots.other_keys = {setting:?}"));
            let bot = stranger(&rig, venue, &listed);
            let placed = order(&bot, venue, "0.01");
            assert!(
                was_sent(&placed) == trades && (trades || placed.body.contains("other_keys")),
                "{placed:?}"
            );
            assert_eq!(was_sent(&signed(&bot, venue, "GET", read, "a=1")), reads);
            assert_eq!(was_sent(&signed(&bot, venue, "DELETE", cancel, "a=1")), reads);
            assert_eq!(account(&bot, venue).is_some(), reads);
            assert_eq!(rig.sim.score(venue).dials, u64::from(reads));
            assert!(order(&listed, venue, "0.01").status < 300 && account(&listed, venue).is_some());
        }
    }
}

#[test]
fn other_keys_limits_calls_and_tokens_at_a_broker() {
    for venue in Venue::BROKERS {
        for (setting, trades, reads) in [("trade", true, true), ("read", false, true), ("none", false, false)]
        {
            let rig = quiet();
            let extra = format!("{}\nbots.other_keys = {setting:?}", options(venue));
            let (_running, listed) = serve(&rig, venue, &extra);
            let bot = stranger(&rig, venue, &listed);
            await_start(&rig, venue);
            let issued = token(&bot, venue);
            assert_eq!((issued.is_some(), rig.sim.score(venue).token_requests), (reads, u64::from(reads)));
            let bot = logged_in(&bot, &issued.unwrap_or("its-own".into()));
            assert_eq!(was_sent(&broker_write(&bot, venue, false)), trades, "{venue:?} {setting}");
            assert_eq!(was_sent(&broker_write(&bot, venue, true)), reads, "{venue:?} {setting}");
            assert_eq!(gets_a_quote(&bot, venue), reads);
            assert!(gets_a_quote(&logged_in(&listed, &token(&listed, venue).unwrap()), venue));
        }
    }
}

#[test]
fn other_keys_limits_permits_where_the_file_has_no_key() {
    for (setting, expected) in
        [("trade", [200, 200, 200, 200]), ("read", [200, 200, 200, 403]), ("none", [200, 403, 403, 403])]
    {
        let rig = quiet();
        let extra = format!("{ANY_PORT}\nbots.other_keys = {setting:?}");
        let (_running, bot) = start(&rig, Upbit, &rig.public(Upbit, &extra));
        let calls =
            [("GET", "/v1/ticker"), ("GET", "/v1/accounts"), ("DELETE", "/v1/order"), ("POST", "/v1/orders")];
        assert_eq!(calls.map(|(method, path)| ask(&bot, method, path).status), expected);
    }
    let problem = moorline::Settings::parse(&format!("[venues.upbit]\n{ANY_PORT}\nbots.other_keys = 'all'"));
    assert!(problem.err().unwrap().to_string().contains(r#""trade", "read" or "none""#));
}

#[test]
fn a_custom_venues_unlisted_callers_move_no_money_and_a_bare_token_places_no_order() {
    for signing in ["listed", "never"] {
        let rig = quiet();
        let running = rig.start(&format!(
            r#"
            [venues.mine]
            kind = "custom"
            url = "{}"
            {ANY_PORT}
            credentials.main = {{ key = "sim-key", secret = "unused" }}
            [venues.mine.profile]
            signing = "{signing}"
            every_call = {{ calls = 1 }}
            environments.live.rest = "http://127.0.0.1:9"
            limits.calls = {{ scope = "ip", max = 100, per = "1s" }}
            protocol.headers = {{ x-key = "{{key}}" }}
            endpoints = [{{ route = "POST /order", action = "order" }}, {{ route = "POST /cancel", action = "cancel" }}]
            "#,
            rig.sim.url()
        ));
        let bot = Bot::at(running.gateway("mine", None).unwrap());
        let sent =
            |bot: &Bot| ["/order", "/cancel", "/withdraw"].map(|path| was_sent(&bot.post(path, &json!({}))));
        assert_eq!(sent(&bot.with("x-key", "another")), [true, true, false]);
        assert_eq!(sent(&bot.with("authorization", "Bearer token")), [false, true, false]);
        assert!(!sent(&bot)[2] && !sent(&bot.with("x-key", KEY))[2]);
    }
}

#[test]
fn wrong_secrets_keep_no_place_from_a_right_one() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Ls, "limits.token = { max = 1000, per = '1s' }");
    let early = stranger(&rig, Ls, &bot);
    let early = logged_in(&early, &token(&early, Ls).unwrap());
    for number in 0..80 {
        let refusal = oauth(&bot.with_key(&format!("key-{number}"), "typo"), Ls, false);
        assert!(refusal.status == 403 && refusal.body.contains("IGW00103"), "{number}: {refusal:?}");
    }
    rig.sim.add_key(Ls, "late", "late-key", "late-secret");
    for bot in [bot.with_key("late-key", "late-secret"), bot] {
        assert!(gets_a_quote(&logged_in(&bot, &token(&bot, Ls).unwrap()), Ls));
    }
    assert!(gets_a_quote(&early, Ls) && was_sent(&broker_write(&early, Ls, false)));
}

#[test]
fn a_refused_keys_redials_do_not_use_up_the_addresss_connections() {
    let rig = quiet();
    let (running, bot) =
        serve(&rig, Binance, "limits.connections = { max = 20, per = '5m' }\nbots.stream_wait = '5s'");
    let wrong = stranger(&rig, Binance, &bot).with_key("other-key", "typo");
    for _ in 0..20 {
        assert!(account(&wrong, Binance).is_none());
    }
    assert!(account(&bot, Binance).is_some());
    eventually("the dials are counted", || {
        running.status().venues.get("binance").is_some_and(|venue| venue.calls.get("ok") >= Some(&4))
    });
    let status = running.status();
    let is_the_bots_own = |problem: &Incident| problem.kind == Trouble::BotClosed;
    assert!(status.problems.iter().all(is_the_bots_own) && status.recent.is_empty(), "{status:?}");
}

#[test]
fn unlisted_keys_sockets_leave_room_for_a_listed_keys() {
    let rig = quiet();
    rig.sim.set_limit(Binance, "connections", 1000, crate::support::secs(1)).unwrap();
    let (_running, bot) = serve(&rig, Binance, "limits.connections = { max = 1000, per = '1s' }");
    let other = stranger(&rig, Binance, &bot);
    let open: Vec<_> = std::thread::scope(|scope| {
        let dials = [(); 20].map(|()| scope.spawn(|| [(); 13].map(|()| account(&other, Binance))));
        dials.into_iter().flat_map(|dials| dials.join().unwrap()).flatten().collect()
    });
    assert!(account(&bot, Binance).is_some());
    assert_eq!(open.len(), 256);
}

#[test]
fn a_wrong_secret_is_asked_about_once_and_leaves_nothing_in_the_store() {
    let rig = quiet();
    let limits = "limits.token = { max = 1000, per = '1s' }";
    let (running, bot) = serve(&rig, Ls, limits);
    let right = token(&stranger(&rig, Ls, &bot), Ls).unwrap();
    let shared = token(&bot, Ls).unwrap();
    rig.sim.clear_score(Ls);
    for number in (0..10).flat_map(|number| [number; 2]) {
        assert!(token(&bot.with_key("other-key", &format!("typo-{number}")), Ls).is_none());
    }
    assert_eq!(arrived(&rig, Ls, "/oauth2/token").len(), 10);
    running.stop();
    let database = rusqlite::Connection::open(rig.folder().join("state/limits.db")).unwrap();
    let count = "SELECT count(*) FROM records WHERE key LIKE '% token %'";
    assert_eq!(database.query_row(count, [], |row| row.get::<_, i64>(0)).unwrap(), 2);

    let (_running, bot) = serve(&rig, Ls, limits);
    let tokens = [bot.with_key("other-key", "other-secret"), bot].map(|bot| token(&bot, Ls).unwrap());
    assert_eq!(tokens, [right, shared]);
    assert_eq!(arrived(&rig, Ls, "/oauth2/token").len(), 10, "tokens outlast a restart");
}
