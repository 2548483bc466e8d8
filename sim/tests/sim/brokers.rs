//! KIS, Kiwoom and LS.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockDecryptMut, KeyIvInit};
use moorline_sim::Venue::{Kis, Kiwoom, Ls};
use moorline_sim::{Decimal, Environment, MarketHours, OrderFault, OrderState, Sim, Sockets, Venue};
use serde_json::{Value, json};

use crate::broker_wire::*;
use crate::wire::{HOUR, Socket, eventually};

const FRIDAY: &str = "2027-01-08T10:00:30+09:00";

/// Stopped on a Friday morning, with room in the limits that these tests lean on.
fn friday() -> Sim {
    let builder = Venue::BROKERS
        .iter()
        .fold(Sim::builder().quiet(), |builder, &venue| builder.clock(venue, FRIDAY, 0.0));
    let limits = [
        (Kis, "rest approval"),
        (Kiwoom, "token query order ka10001 kt10000 kt00007"),
        (Ls, "t0425 t8412 t8410"),
    ];
    let limits =
        limits.into_iter().flat_map(|(venue, names)| names.split(' ').map(move |name| (venue, name)));
    limits.fold(builder, |builder, (venue, name)| builder.limit(venue, name, 1_000, HOUR)).start().unwrap()
}

#[test]
fn each_broker_throttles_in_its_own_way_and_never_bans() {
    let sim = friday();
    for (venue, keys, limit, status, code) in [
        (Kis, LIVE, "rest", 500, "EGW00201"),
        (Kis, PAPER, "paper:rest", 500, "EGW00201"),
        (Kiwoom, LIVE, "query", 429, "총유량=3"),
        (Kiwoom, PAPER, "paper:ka10001", 429, "유량=3, API ID=ka10001"),
        (Ls, LIVE, "t1102", 500, "IGW00201"),
    ] {
        sim.clear_score(venue);
        sim.set_limit(venue, limit, 18, HOUR).unwrap();
        sim.set_hidden_limit(venue, limit, Some(3)).unwrap();
        let client = Client::new(&sim, venue, keys);
        let replies: Vec<_> = (0..20).map(|_| client.quote()).collect();
        assert!(
            replies[..3].iter().all(|reply| reply.status == 200 && reply.text.contains("70000")),
            "{replies:?}"
        );
        assert!(
            replies[3..].iter().all(|reply| reply.status == status && reply.text.contains(code)),
            "{replies:?}"
        );
        assert_eq!(
            (sim.score(venue).throttled, sim.score(venue).banned, sim.used(venue, limit).unwrap()),
            (17, 0, 3)
        );
    }
}

#[test]
fn kis_gives_a_token_a_minute_and_the_same_one_for_six_hours() {
    let sim = friday();
    let first = Client::new(&sim, Kis, LIVE);
    let refused = ask_token(&sim, Kis, LIVE);
    assert_eq!((refused.status, &refused.json["error_code"]), (403, &json!("EGW00133")));
    sim.set_clock(Kis, "2027-01-08T16:00:00+09:00", 0.0).unwrap();
    let again = ask_token(&sim, Kis, LIVE).json;
    assert_eq!(again["access_token"], first.token);
    assert_eq!(again["access_token_token_expired"], "2027-01-09 10:00:30");
    sim.set_clock(Kis, "2027-01-09T10:00:31+09:00", 0.0).unwrap();
    assert_eq!(first.quote().json["msg_cd"], "EGW00123");
    assert_eq!(Client::new(&sim, Kis, LIVE).quote().json["rt_cd"], "0");
    assert_eq!((sim.score(Kis).token_requests, sim.score(Kis).tokens_issued), (4, 2));
}

#[test]
fn kiwoom_repeats_its_token_and_ls_kills_the_old_one() {
    let sim = friday();
    let kiwoom = Client::new(&sim, Kiwoom, LIVE);
    assert_eq!(kiwoom.token, Client::new(&sim, Kiwoom, LIVE).token);
    let (mut socket, _) = kiwoom.stream();
    sim.kill_tokens(Kiwoom);
    let dead = kiwoom.quote();
    assert!(dead.status == 200 && dead.text.contains("[8005:"));
    assert_eq!(socket.close_code(), 1000);

    let (old, new) = (Client::new(&sim, Ls, LIVE), Client::new(&sim, Ls, LIVE));
    assert_eq!((old.quote().status, new.quote().status), (500, 200));
    sim.set_clock(Ls, "2027-01-09T07:00:01+09:00", 0.0).unwrap();
    assert_eq!(new.quote().json["rsp_cd"], "IGW00123");
}

#[test]
fn paper_keys_show_themselves() {
    let sim = friday();
    let says_paper =
        |keys| Client::new(&sim, Ls, keys).call("accno", "CSPAQ12200", json!({})).text.contains("모의투자");
    assert_eq!((says_paper(LIVE), says_paper(PAPER)), (false, true));
    assert_eq!(Client::new(&sim, Kis, PAPER).buy().unwrap().json["msg_cd"], "EGW02004");
    sim.set_rules(Ls, |rules| rules.address = Some(Environment::Paper));
    assert_eq!(Client::new(&sim, Ls, LIVE).stream().1["header"]["rsp_cd"], "10001");
}

#[test]
fn frames_of_1_4_and_12_records_carry_17_trades_at_any_width() {
    for (venue, extra) in Venue::BROKERS.into_iter().flat_map(|venue| [(venue, 0), (venue, 3)]) {
        let sim = friday();
        let (mut socket, _) = Client::new(&sim, venue, LIVE).stream();
        let mut seen = Vec::new();
        for count in [1, 4, 12] {
            sim.set_rules(venue, |rules| (rules.records_per_frame, rules.extra_fields) = (count, extra));
            sim.emit_trades(venue, SAMSUNG, count).unwrap();
            for frame in (0..if venue == Ls { count } else { 1 }).map(|_| socket.text()) {
                assert!(venue != Kis || frame.split('^').count() == count * (47 + extra));
                seen.extend(
                    trades(venue, &frame)
                        .into_iter()
                        .map(|(price, size)| (Decimal::from(price), Decimal::from(size))),
                );
            }
        }
        let made: Vec<_> = sim
            .trades(venue, SAMSUNG)
            .unwrap()
            .iter()
            .skip(1)
            .map(|trade| (trade.price, trade.size))
            .collect();
        assert_eq!((seen.len(), seen), (17, made));
    }
}

#[test]
fn kis_caps_a_socket_at_41_and_keeps_the_key_for_its_first_holder() {
    let sim = friday();
    let (void, key) = (approval(&sim), approval(&sim));
    let attempt = |key: &str| {
        let mut socket = Socket::dial(&sim, "/tryitout").unwrap();
        socket.send(kis_subscription(key, "H0STASP0", SAMSUNG));
        (socket.json()["body"]["msg_cd"].as_str().unwrap().to_owned(), socket)
    };
    assert_eq!(attempt(&void).0, "OPSP0011");
    let (_, mut socket) = attempt(&key);
    for (legacy, width) in [(false, 63), (true, 59)] {
        sim.set_rules(Kis, |rules| rules.legacy_frames = legacy);
        sim.emit_trades(Kis, SAMSUNG, 1).unwrap();
        assert_eq!(socket.text().split('^').count(), width);
    }
    for n in 2..=42 {
        socket.send(kis_subscription(&key, "H0STCNT0", &format!("{n:06}")));
        assert_eq!(socket.json()["body"]["msg_cd"], if n <= 41 { "OPSP0000" } else { "OPSP0008" });
    }
    assert_eq!(attempt(&key).0, "OPSP8996");
    sim.set_rules(Kis, |rules| rules.key_held_for = HOUR);
    sim.reset_sockets(Kis, Sockets::All);
    assert_eq!(attempt(&key).0, "OPSP8996");
    sim.set_rules(Kis, |rules| rules.key_held_for = Duration::ZERO);
    assert_eq!(attempt(&key).0, "OPSP0000");
}

#[test]
fn kiwoom_evicts_the_older_login_and_signs_its_prices() {
    let sim = friday();
    let client = Client::new(&sim, Kiwoom, LIVE);
    let (mut old, mut new) = (client.stream().0, client.stream().0);
    assert_eq!((old.json()["code"].take(), old.close_code()), (json!("R10001"), 1000));
    for (price, signed) in [(60_000, "-60000"), (80_000, "+80000")] {
        sim.set_price(Kiwoom, SAMSUNG, price.into()).unwrap();
        assert_eq!(new.json()["data"][0]["values"]["10"], signed);
    }
}

#[test]
fn a_weekend_has_only_heartbeats_and_monday_trades_again() {
    for venue in [Kis, Kiwoom] {
        let sim = friday();
        sim.set_market_hours(venue, MarketHours::FollowClock);
        sim.set_clock(venue, "2027-01-10T12:00:00+09:00", 0.0).unwrap();
        sim.set_trade_rate(venue, SAMSUNG, 200.0).unwrap();
        let client = Client::new(&sim, venue, LIVE);
        assert_eq!(receipt(&client.buy().unwrap()), None);
        let (mut socket, _) = client.stream();
        sim.set_server_pings(venue, Duration::from_millis(50), HOUR);
        for _ in 0..3 {
            let heartbeat = socket.text();
            assert!(heartbeat.contains("PING"));
            socket.send(heartbeat);
        }
        sim.set_clock(venue, "2027-01-11T08:59:00+09:00", 600.0).unwrap();
        let frame = std::iter::repeat_with(|| socket.text()).find(|frame| !frame.contains("PING")).unwrap();
        assert_eq!(trades(venue, &frame).len(), 1);
        let nine = "2027-01-11T09:00:00+09:00".parse::<jiff::Timestamp>().unwrap().as_millisecond();
        assert!(sim.trades(venue, SAMSUNG).unwrap()[1].time >= nine);
        sim.set_server_pings(venue, Duration::from_millis(50), Duration::from_millis(50));
        eventually(|| sim.score(venue).heartbeat_closes == 1);
    }
}

#[test]
fn a_lost_order_is_in_the_days_pages_and_a_cancel_has_its_own_number() {
    let sim = friday();
    for venue in Venue::BROKERS {
        let client = Client::new(&sim, venue, LIVE);
        sim.set_rules(venue, |rules| rules.page_size = Some(2));
        let first = receipt(&client.buy().unwrap()).unwrap();
        sim.fault_next_order(venue, OrderFault::ExecutedThenReset);
        assert!(client.buy().is_err());
        assert_eq!(receipt(&client.cancel(first)), Some(first + 2));
        assert_eq!(receipt(&client.cancel(first)), None);
        assert_eq!(client.pages(), [vec![first, first + 1], vec![first + 2]]);
        sim.fill_order(venue, SAMSUNG, &(first + 1).to_string(), None).unwrap();
        let states: Vec<_> = sim.orders(venue).iter().map(|order| order.state).collect();
        assert_eq!(states, [OrderState::Cancelled, OrderState::Filled]);
    }
}

#[test]
fn fills_are_announced_and_kis_changes_layout_midway() {
    let sim = friday();
    for venue in Venue::BROKERS {
        let client = Client::new(&sim, venue, LIVE);
        let (mut socket, ack) = client.stream();
        let order = receipt(&client.buy().unwrap()).unwrap();
        if venue != Ls {
            socket.text();
        }
        for (size, legacy) in [(3, true), (7, false)] {
            sim.set_rules(venue, |rules| rules.legacy_notices = legacy);
            sim.fill_order(venue, SAMSUNG, &order.to_string(), Some(size.into())).unwrap();
            let (notice, id, filled) = match venue {
                Kis => {
                    let secret = |name: &str| ack["body"]["output"][name].as_str().unwrap().as_bytes();
                    let sealed = BASE64_STANDARD
                        .decode(socket.text().strip_prefix("1|H0STCNI0|001|").unwrap())
                        .unwrap();
                    let cipher =
                        cbc::Decryptor::<aes::Aes256>::new(secret("key").into(), secret("iv").into());
                    let plain =
                        String::from_utf8(cipher.decrypt_padded_vec_mut::<Pkcs7>(&sealed).unwrap()).unwrap();
                    assert_eq!(plain.split('^').count(), if legacy { 23 } else { 26 });
                    (Value::from_iter(plain.split('^')), "/2", "/9")
                }
                Kiwoom => (socket.json(), "/data/0/values/9203", "/data/0/values/915"),
                _ => (socket.json(), "/body/ordno", "/body/execqty"),
            };
            assert_eq!([id, filled].map(|place| number(notice.pointer(place).unwrap())), [order, size]);
        }
    }
}

#[test]
fn the_newest_candles_sum_the_trades() {
    let sim = friday();
    let [kis, kiwoom, ls] = Venue::BROKERS.map(|venue| Client::new(&sim, venue, LIVE));
    Venue::BROKERS.iter().for_each(|&venue| sim.emit_trades(venue, SAMSUNG, 20).unwrap());
    let kis_chart = |name: &str, code, query: &str| {
        kis.call(
            &format!("quotations/{name}?FID_COND_MRKT_DIV_CODE=J&FID_INPUT_ISCD=005930&{query}"),
            code,
            Value::Null,
        )
    };
    let kiwoom_input =
        json!({ "stk_cd": SAMSUNG, "tic_scope": "1", "base_dt": "20270108", "upd_stkpc_tp": "1" });
    let ls_input = json!({ "shcode": SAMSUNG, "ncnt": 1, "gubun": "2", "qrycnt": 2, "edate": "99999999" });
    let today = "FID_INPUT_HOUR_1=153000&FID_PW_DATA_INCU_YN=Y&FID_ETC_CLS_CODE=";
    let days = "FID_INPUT_DATE_1=20260101&FID_INPUT_DATE_2=20270108&FID_PERIOD_DIV_CODE=D&FID_ORG_ADJ_PRC=0";
    for (venue, reply, row, volume, (label, time)) in [
        (
            Kis,
            kis_chart("inquire-time-itemchartprice", "FHKST03010200", today),
            "/output2/0",
            "cntg_vol",
            ("stck_cntg_hour", "100000"),
        ),
        (
            Kis,
            kis_chart("inquire-daily-itemchartprice", "FHKST03010100", days),
            "/output2/0",
            "acml_vol",
            ("stck_bsop_date", "20270108"),
        ),
        (
            Kiwoom,
            kiwoom.call("chart", "ka10080", kiwoom_input.clone()),
            "/stk_min_pole_chart_qry/0",
            "trde_qty",
            ("cntr_tm", "20270108100000"),
        ),
        (
            Kiwoom,
            kiwoom.call("chart", "ka10081", kiwoom_input),
            "/stk_dt_pole_chart_qry/0",
            "trde_qty",
            ("dt", "20270108"),
        ),
        (
            Ls,
            ls.call("chart", "t8412", ls_input.clone()),
            "/t8412OutBlock1/1",
            "jdiff_vol",
            ("time", "100100"),
        ),
        (Ls, ls.call("chart", "t8410", ls_input), "/t8410OutBlock1/1", "jdiff_vol", ("date", "20270108")),
    ] {
        let row = reply.json.pointer(row).unwrap_or_else(|| panic!("{reply:?}"));
        let traded: Decimal = sim.trades(venue, SAMSUNG).unwrap().iter().map(|trade| trade.size).sum();
        assert_eq!((Decimal::from(number(&row[volume])), row[label].as_str()), (traded, Some(time)));
    }
}

#[test]
fn batch_quotes_and_books_show_the_best_bid() {
    let sim = friday();
    let [kis, kiwoom, ls] = Venue::BROKERS.map(|venue| Client::new(&sim, venue, LIVE));
    let batch = "quotations/intstock-multprice?FID_COND_MRKT_DIV_CODE_1=J&FID_INPUT_ISCD_1=005930";
    let book = "quotations/inquire-asking-price-exp-ccn?FID_COND_MRKT_DIV_CODE=J&FID_INPUT_ISCD=005930";
    for (reply, bid) in [
        (kis.call(batch, "FHKST11300006", Value::Null), "/output/0/inter2_bidp"),
        (kis.call(book, "FHKST01010200", Value::Null), "/output1/bidp1"),
        (kiwoom.call("stkinfo", "ka10095", json!({ "stk_cd": "000660|005930" })), "/atn_stk_infr/1/buy_bid"),
        (kiwoom.call("mrkcond", "ka10004", json!({ "stk_cd": SAMSUNG })), "/buy_fpr_bid"),
        (
            ls.call("market-data", "t8407", json!({ "nrec": 2, "shcode": "000660005930" })),
            "/t8407OutBlock1/1/bidho",
        ),
        (ls.call("market-data", "t1101", json!({ "shcode": SAMSUNG })), "/t1101OutBlock/bidho1"),
    ] {
        assert_eq!(reply.json.pointer(bid).map(|bid| number(bid).abs()), Some(70_000), "{reply:?}");
    }
}
