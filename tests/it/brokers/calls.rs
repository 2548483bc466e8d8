//! Limits, throttles and raw calls.

use moorline::sim::{RestFault, Venue};
use moorline::{CallError, Channel, Event, FeedState, NotSent, Request, Settings};

use super::{SAMSUNG, quiet, read, settings, until_feed};
use crate::support::{Rig, ms, secs};

at_each_broker!(
    an_unknown_call_is_a_write_and_a_listed_post_is_a_read,
    market_data_without_a_key_says_what_to_add
);

fn an_unknown_call_is_a_write_and_a_listed_post_is_a_read(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, "").replace("trading = true", "trading = false"));
    let (client, _) = running.client("test");
    client.request(venue.name(), read(venue, 0)).wait().unwrap();
    let unknown =
        Request::post(read(venue, 0).path()).header("tr_id", "X").header("api-id", "X").header("tr_cd", "X");
    let error = client.request(venue.name(), unknown).wait().unwrap_err();
    assert!(error.to_string().contains("trading = true"), "{error}");
}

fn market_data_without_a_key_says_what_to_add(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&rig.public(venue, ""));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    let Some(Event::Feed(change)) = until_feed(&mut events, FeedState::Failed).pop() else { unreachable!() };
    assert!(change.error.as_ref().unwrap().to_string().contains("credentials.main"));
    assert!(rig.sim.requests(venue).is_empty());
}

#[test]
fn kis_overseas_stocks_work_as_a_raw_request() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kis, "").replace("trading = true", "trading = false"));
    let (client, _) = running.client("test");
    let quote = Request::get("/uapi/overseas-price/v1/quotations/price").header("tr_id", "HHDFS00000300");
    let whole = quote.clone().params_from([("AUTH", ""), ("EXCD", "NAS"), ("SYMB", "AAPL")]);
    let reply: serde_json::Value = client.request("kis", whole).wait().unwrap().json().unwrap();
    assert_eq!(reply["output"]["last"], "200.0000");
    assert!(
        matches!(client.request("kis", quote).wait(), Err(CallError::Rejected(refusal)) if refusal.code == "OPSQ2001")
    );
}

#[test]
fn caps_apply_to_a_raw_order_in_a_json_body() {
    let rig = Rig::new(quiet());
    let running =
        rig.start(&settings(&rig, Venue::Kiwoom, "credentials.main.max_order_value = { KRW = \"100000\" }"));
    let order = |size: u32| {
        let body = serde_json::json!({ "dmst_stex_tp": "KRX", "stk_cd": SAMSUNG, "ord_qty": size.to_string(), "ord_uv": "60000", "trde_tp": "0" });
        running
            .client("test")
            .0
            .request("kiwoom", Request::post("/api/dostk/ordr").header("api-id", "kt10000").json(body))
            .wait()
    };
    assert!(matches!(order(2), Err(CallError::NotSent(NotSent::OverCap(_)))));
    order(1).unwrap();
    assert_eq!(rig.sim.orders(Venue::Kiwoom).len(), 1);
}

/// Keeps a few reads waiting, until `count` have been served.
fn keep_busy(client: &moorline::Client, count: usize) {
    let mut calls: std::collections::VecDeque<_> =
        (0..4).map(|n| client.request("kis", read(Venue::Kis, n))).collect();
    let mut served = 0;
    for n in 4.. {
        match calls.pop_front().unwrap().wait() {
            Ok(_) => served += 1,
            Err(CallError::RetriesExhausted { last, .. }) => {
                assert!(matches!(*last, CallError::Throttled { status: 500, .. }))
            }
            Err(error) => panic!("{error}"),
        }
        if served == count {
            return;
        }
        calls.push_back(client.request("kis", read(Venue::Kis, n)));
    }
}

#[test]
fn a_kis_key_that_is_held_below_its_setting_slows_itself_and_reports_a_throttle() {
    std::thread::scope(|threads| {
        for (held_to, extra) in [(3, ""), (2, "limits.rest.max = 10")] {
            threads.spawn(move || {
                let rig = Rig::new(quiet());
                rig.sim.set_hidden_limit(Venue::Kis, "rest", Some(held_to)).unwrap();
                let running = rig.start(&settings(&rig, Venue::Kis, extra));
                let (client, _) = running.client("test");
                keep_busy(&client, 10 * held_to as usize);
                assert!(rig.logs.lines("throttle").iter().any(|line| line.contains("500")));
                rig.sim.clear_score(Venue::Kis);
                keep_busy(&client, 8 * held_to as usize);
                assert!(rig.sim.score(Venue::Kis).throttled <= 2, "{:?}", rig.sim.score(Venue::Kis));
                assert!(!rig.logs.text().contains("ERROR"));
            });
        }
    });
}

#[test]
fn one_kis_key_has_one_limit_with_or_without_its_account_and_the_name_gives_neither_away() {
    let rig = Rig::new(quiet());
    let files = [settings(&rig, Venue::Kis, ""), rig.trading(Venue::Kis, "")];
    let both = files.map(|toml| rig.start(&toml));
    let calls = both.iter().enumerate().flat_map(|(which, running)| {
        let (client, _) = running.client("test");
        (0..25).map(move |n| client.request("kis", read(Venue::Kis, 100 * which + n)))
    });
    Vec::from_iter(calls).into_iter().for_each(|call| drop(call.wait().unwrap()));
    assert_eq!(rig.sim.score(Venue::Kis).throttled, 0);
    let [with, without] =
        both.map(|running| Vec::from_iter(running.status().venues["kis"].limits.keys().cloned()));
    assert!(with == without && !with.is_empty(), "{with:?} {without:?}");
    assert!(!with.concat().contains("12345678") && !with.concat().contains(moorline::sim::KEY), "{with:?}");
}

#[test]
fn a_401_in_the_brokers_own_envelope_is_a_dead_token() {
    for (venue, code, body) in [
        (Venue::Kiwoom, "ka10001", r#"{"return_code":3,"return_msg":"인증에 실패했습니다"}"#),
        (Venue::Ls, "t1102", r#"{"rsp_cd":"IGW00999","rsp_msg":"인증 실패"}"#),
    ] {
        let rig = Rig::new(quiet());
        let running = rig.start(&settings(&rig, venue, ""));
        rig.sim.script(venue, "POST", code, 1, RestFault::reply(401, &[], body));
        running.client("test").0.request(venue.name(), read(venue, 0)).wait().unwrap();
        assert_eq!(rig.sim.score(venue).token_requests, 2);
    }
}

#[test]
fn a_holding_in_several_lots_is_one_balance() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kiwoom, ""));
    let lot = |code| serde_json::json!({ "stk_cd": code, "rmnd_qty": "000005", "trde_able_qty": "000003" });
    let body = serde_json::json!({ "return_code": 0, "acnt_evlt_remn_indv_tot": [lot("A005930"), lot("Q500001"), lot("A005930")] });
    rig.sim.script(Venue::Kiwoom, "POST", "kt00018", 1, RestFault::reply(200, &[], body.to_string()));
    let balances = running.client("test").0.balances("kiwoom").wait().unwrap();
    let told = balances[1..].iter().map(|held| format!("{} {} {}", held.currency, held.free, held.locked));
    assert_eq!(Vec::from_iter(told), ["005930 6 4", "500001 3 2"]);
}

#[test]
fn kis_calls_are_spaced_evenly() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kis, ""));
    let (client, _) = running.client("test");
    client.request("kis", read(Venue::Kis, 99)).wait().unwrap();
    std::thread::sleep(secs(2));
    let began = std::time::Instant::now();
    let calls: Vec<_> = (0..12).map(|n| client.request("kis", read(Venue::Kis, n))).collect();
    calls.into_iter().for_each(|call| drop(call.wait().unwrap()));
    assert!(began.elapsed() >= 11 * ms(60), "a burst took {:?}", began.elapsed());
}

#[test]
fn a_throttle_is_known_by_its_code_whatever_its_status_and_slows_only_its_own_limit() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Ls, "limits.t1102.per = \"1m\""));
    let (client, _) = running.client("test");
    let throttle = RestFault::reply(200, &[], r#"{"rsp_cd":"IGW00201","rsp_msg":"too many"}"#);
    rig.sim.script(Venue::Ls, "POST", "t1102", 1, throttle);
    let error = client.request("ls", read(Venue::Ls, 0).deadline(secs(20))).wait().unwrap_err();
    assert!(matches!(error, CallError::Throttled { status: 200, .. }), "{error}");
    let book = Request::post("/stock/market-data").header("tr_cd", "t1101").param("shcode", SAMSUNG);
    client.request("ls", book.deadline(secs(20))).wait().unwrap();
}

#[test]
fn a_keys_shape_is_left_to_the_broker_and_an_accounts_is_not() {
    let with = |account: &str| {
        Settings::parse(&format!(
            "[venues.kis.credentials.main]\nkey = \"k\"\nsecret = \"s\"\naccount = \"{account}\""
        ))
    };
    with("12345678-01").unwrap();
    assert!(with("1234-01").unwrap_err().to_string().contains("venues.kis.credentials.main.account"));
}
