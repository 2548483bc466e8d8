use moorline::sim::Venue::{Binance, Upbit};
use moorline::sim::{KEY, OrderFault, SECRET, Venue};

use super::bot::{Answer, Bot};
use super::{ANY_PORT, arrived, pause_binance, quiet, serve, start};
use crate::support::{eventually, ms};

const BINANCE_ORDER: &str = "symbol=BTCUSDT&side=BUY&type=LIMIT&timeInForce=GTC&price=30000";

pub fn order(bot: &Bot, venue: Venue, size: &str) -> Answer {
    match venue {
        Binance => bot.binance("POST", "/api/v3/order", &format!("{BINANCE_ORDER}&quantity={size}")),
        _ => bot.upbit(
            "POST",
            "/v1/orders",
            &format!("market=KRW-BTC&side=bid&ord_type=limit&price=45000000&volume={size}"),
        ),
    }
    .answer()
}

#[track_caller]
pub(super) fn assert_not_sent(answer: &Answer, why: &str) {
    assert!(
        answer.status == 400 && answer.header("x-moorline") == Some("not-sent") && answer.body.contains(why),
        "{answer:?}"
    );
}

#[test]
fn a_cancel_goes_before_the_reads_that_wait() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "limits.default = { max = 3, per = \"1s\" }");
    let id = order(&bot, Upbit, "0.01").json()["uuid"].as_str().unwrap().to_owned();
    let _reads: Vec<_> = (0..50).map(|_| bot.upbit("GET", "/v1/accounts", "")).collect();
    eventually("the reads have begun", || !arrived(&rig, Upbit, "/v1/accounts").is_empty());
    assert_eq!(bot.upbit("DELETE", "/v1/order", &format!("uuid={id}")).answer().status, 200);
    let cancelled = arrived(&rig, Upbit, "/v1/order")[0].at;
    assert!(arrived(&rig, Upbit, "/v1/accounts").iter().filter(|read| read.at < cancelled).count() < 10);
}

#[test]
fn an_orders_time_window_is_never_extended() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    pause_binance(&rig, &bot, 3);
    let send = |window| {
        bot.binance("POST", "/api/v3/order", &format!("{BINANCE_ORDER}&quantity=0.001&recvWindow={window}"))
    };
    let (stamped, hasty, patient) = (super::bot::now_ms(), send(1500), send(20_000));
    assert_not_sent(&hasty.answer(), "deadline");
    assert_eq!(patient.answer().status, 200);
    let [sent] = &arrived(&rig, Binance, "/api/v3/order")[..] else { panic!("not one order") };
    let timestamp = sent.query.split_once("timestamp=").unwrap().1[..13].parse::<i64>().unwrap();
    assert!(timestamp < stamped + 1500 && sent.venue_time > timestamp + 1000, "it was signed again");
}

#[test]
fn an_order_without_quota_for_five_seconds_is_refused_in_a_form_that_is_not_retried() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "limits.order = { max = 1, per = \"20s\" }");
    assert_eq!(order(&bot, Upbit, "0.01").status, 201);
    assert_not_sent(&order(&bot, Upbit, "0.01"), "not_sent");
    assert_eq!(arrived(&rig, Upbit, "/v1/orders").len(), 1);
}

#[test]
fn an_unknown_outcome_is_passed_on_as_unknown_and_the_order_is_not_sent_again() {
    for venue in Venue::ALL {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, "");
        for (fault, marked) in
            [(OrderFault::ExecutedThenReset, Some("unknown")), (OrderFault::ExecutedThenError, None)]
        {
            rig.sim.fault_next_order(venue, fault);
            let answer = order(&bot, venue, "0.01");
            assert!(answer.status >= 500, "{answer:?}");
            assert_eq!(
                (answer.header("x-moorline"), answer.header("x-should-retry")),
                (marked, Some("false"))
            );
        }
        assert_eq!(rig.sim.orders(venue).len(), 2);
    }
}

#[test]
fn a_listed_key_needs_trading_and_a_strangers_passes_on_its_own_signature() {
    for (venue, limit) in [(Binance, "orders"), (Upbit, "order")] {
        let rig = quiet();
        rig.sim.add_key(venue, "other", "other-key", "other-secret");
        let extra = format!(
            "{ANY_PORT}\ncredentials.main = {{ key = \"{KEY}\", secret = \"{SECRET}\" }}\nlimits.{limit} = {{ max = 1, per = \"1d\" }}"
        );
        let (_running, bot) = start(&rig, venue, &rig.public(venue, &extra));
        assert_not_sent(&order(&bot, venue, "0.01"), "trading = true");
        let stranger = bot.with_key("other-key", "other-secret");
        assert!(order(&stranger, venue, "0.01").status < 300);
        assert_not_sent(&order(&stranger, venue, "0.01"), "no quota");
        assert_eq!(rig.sim.orders(venue).iter().map(|order| &order.account).collect::<Vec<_>>(), ["other"]);
    }
}

#[test]
fn a_strangers_order_count_frees_none_of_ours() {
    let rig = quiet();
    rig.sim.set_limit(Binance, "orders_day", 10, crate::support::secs(86_400)).unwrap();
    rig.sim.add_key(Binance, "other", "other-key", "other-secret");
    let (_running, bot) = serve(&rig, Binance, "bots.order_wait = \"2s\"");
    assert_eq!(bot.get("/api/v3/ping").status, 200);
    let stranger = bot.with_key("other-key", "other-secret");
    let placed = [&bot; 8].into_iter().chain([&stranger]).chain([&bot; 2]).filter(|bot| {
        // A header is judged only after the store's next answer.
        std::thread::sleep(ms(100));
        order(bot, Binance, "0.001").status == 200
    });
    assert_eq!((placed.count(), rig.sim.score(Binance).throttled), (9, 0));
}

#[test]
fn caps_and_halt_cover_bots_orders() {
    for (venue, cap) in [(Binance, "USDT = \"500\""), (Upbit, "KRW = \"500000\"")] {
        let rig = quiet();
        rig.sim.add_key(venue, "other", "other-key", "other-secret");
        let (_running, bot) = serve(&rig, venue, &format!("credentials.main.max_order_value = {{ {cap} }}"));
        assert!(order(&bot, venue, "0.01").status < 300);
        assert_not_sent(&order(&bot, venue, "0.02"), "max_order_value");
        assert_eq!(rig.command("halt").wait(), Some(0));
        assert_not_sent(&order(&bot, venue, "0.01"), "halted");
        assert_not_sent(&order(&bot.with_key("other-key", "other-secret"), venue, "0.01"), "halted");
        assert_eq!(rig.sim.orders(venue).len(), 1);
    }
}

#[test]
fn a_dry_run_sends_no_bots_write() {
    let rig = quiet();
    rig.sim.add_key(Upbit, "other", "other-key", "other-secret");
    let (_running, bot) = serve(&rig, Upbit, "dry_run = true");
    assert_not_sent(&order(&bot, Upbit, "0.01"), "dry run");
    assert_not_sent(&order(&bot.with_key("other-key", "other-secret"), Upbit, "0.01"), "dry run");
    assert!(rig.sim.orders(Upbit).is_empty());
}

#[test]
fn a_stop_lets_an_order_in_flight_be_answered() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Binance, "");
    rig.sim.fault_next_order(Binance, OrderFault::ExecutedThenLate(ms(800)));
    let sent = bot.binance("POST", "/api/v3/order", &format!("{BINANCE_ORDER}&quantity=0.001"));
    eventually("it is booked", || !rig.sim.orders(Binance).is_empty());
    running.stop();
    assert_eq!(sent.answer().status, 200);
}

#[test]
fn an_order_whose_body_comes_after_a_stop_has_begun_is_not_sent() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Binance, "");
    rig.sim.fault_next_order(Binance, OrderFault::ExecutedThenLate(ms(3000)));
    let _holds_up_the_stop = bot.binance("POST", "/api/v3/order", &format!("{BINANCE_ORDER}&quantity=0.001"));
    let payload =
        format!("{BINANCE_ORDER}&quantity=0.002&recvWindow=60000&timestamp={}", super::bot::now_ms());
    let body = format!("{payload}&signature={}", bot.hmac(&payload));
    let form = bot.with("x-mbx-apikey", KEY).with("content-type", "application/x-www-form-urlencoded");
    let mut late = form.send_head("POST", "/api/v3/order", body.len());
    eventually("the first is booked", || !rig.sim.orders(Binance).is_empty());
    let stop = std::thread::spawn(move || running.stop());
    eventually("the stop has begun", || bot.get("/api/v3/ping").body.contains("it is stopping"));
    late.write(&body);
    assert_not_sent(&late.answer(), "it is stopping");
    stop.join().unwrap();
    assert_eq!(rig.sim.orders(Binance).len(), 1);
}
