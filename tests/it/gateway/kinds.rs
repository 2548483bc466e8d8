//! Which calls count as reads, orders and cancels, and which as moving money.

use moorline::sim::Venue::{Binance, Kis, Kiwoom, Ls};
use moorline::status::Trouble;
use serde_json::json;

use super::brokers::{kis_call, logged_in, options, token};
use super::orders::assert_not_sent;
use super::other_keys::{signed, stranger, was_sent};
use super::{quiet, serve};
use crate::support::eventually;

const MARGIN_ORDERS: [&str; 4] = [
    "/sapi/v1/margin/order",
    "/sapi/v1/margin/order/oco",
    "/sapi/v1/margin/order/oto",
    "/sapi/v1/margin/order/otoco",
];
const ORDER: &str = "symbol=BTCUSDT&side=BUY&type=LIMIT&timeInForce=GTC&price=30000&quantity=0.001";

#[test]
fn a_margin_order_that_borrows_needs_withdrawals() {
    let rig = quiet();
    let (running, listed) = serve(&rig, Binance, "limits.sapi = { max = 100000, per = '1m' }");
    for bot in [stranger(&rig, Binance, &listed), listed] {
        let post = |path, effect| signed(&bot, Binance, "POST", path, &format!("{ORDER}{effect}"));
        for path in MARGIN_ORDERS {
            for effect in ["", "&sideEffectType=NO_SIDE_EFFECT", "&sideEffectType=AUTO_REPAY"] {
                assert!(was_sent(&post(path, effect)), "{path} {effect}");
            }
            for effect in [
                "&sideEffectType=MARGIN_BUY",
                "&sideEffectType=AUTO_BORROW_REPAY",
                "&sideEffectType=AUTO_REPAY&sideEffectType=MARGIN_BUY",
            ] {
                assert_not_sent(&post(path, effect), "withdrawals = true");
            }
        }
        for path in ["/sapi/v1/margin/borrow-repay", "/sapi/v1/asset/transfer", "/sapi/v1/margin/order/new"] {
            assert_not_sent(&post(path, ""), "withdrawals = true");
        }
    }
    running.stop();
    let (_running, bot) = serve(&rig, Binance, "credentials.main.withdrawals = true");
    let borrows = format!("{ORDER}&sideEffectType=MARGIN_BUY");
    assert!(was_sent(&signed(&bot, Binance, "POST", MARGIN_ORDERS[0], &borrows)));
}

#[test]
fn any_cap_refuses_a_margin_order() {
    for cap in ["max_open_orders = 100", "max_order_value = { USDT = '1000000' }"] {
        let rig = quiet();
        let (_running, bot) = serve(&rig, Binance, &format!("credentials.main.{cap}"));
        for path in MARGIN_ORDERS {
            assert_not_sent(&signed(&bot, Binance, "POST", path, ORDER), "caps");
        }
    }
}

#[test]
fn under_a_halt_a_bot_can_list_the_orders_that_it_may_cancel_and_no_querys_code_reaches_an_orders_path() {
    let kiwoom = [
        ("ust21050", "/api/us/acnt", true),
        ("kt50075", "/api/dostk/acnt", true),
        ("ka10030", "/api/dostk/ordr", false),
        ("ka10030", "/api/dostk/crdordr", false),
        ("usa20100", "/api/us/ordr", false),
        ("usa20100", "/api/us/exchange", false),
        ("ust20000", "/api/us/acnt", false),
    ];
    let ls = [
        ("COSAQ00102", "/overseas-stock/accno", true),
        ("CIDBQ01800", "/overseas-futureoption/accno", true),
        ("CFOAQ00600", "/futureoption/accno", true),
        ("t1404", "/stock/order", false),
        ("t1404", "/futureoption/order", false),
        ("t1404", "/overseas-stock/order", false),
        ("t1404", "/overseas-futureoption/order", false),
        ("COSAT00301", "/overseas-stock/accno", false),
    ];
    for (venue, header, calls) in [(Kiwoom, "api-id", &kiwoom[..]), (Ls, "tr_cd", &ls[..])] {
        let rig = quiet();
        let (running, bot) = serve(&rig, venue, "");
        assert_eq!(rig.command("halt").wait(), Some(0));
        eventually("the halt is known", || {
            running.status().problems.iter().any(|problem| problem.kind == Trouble::Halted)
        });
        let bot = logged_in(&bot, &token(&bot, venue).unwrap());
        let is_wrong = |(code, path, passes): &&(&str, &str, bool)| {
            was_sent(&bot.with(header, code).post(path, &json!({}))) != *passes
        };
        let wrong: Vec<_> = calls.iter().filter(is_wrong).collect();
        assert!(wrong.is_empty(), "{wrong:?}");
    }
}

#[test]
fn a_futures_cancel_at_kis_may_leave_out_the_field_that_would_make_it_an_order() {
    let rig = quiet();
    let (_running, bot) =
        serve(&rig, Kis, &format!("{}\ncredentials.main.max_open_orders = 0", options(Kis)));
    let bot = kis_call(&logged_in(&bot, &token(&bot, Kis).unwrap()), "OTFM3003U");
    let passes = |body| was_sent(&bot.post("/uapi/overseas-futureoption/v1/trading/order-rvsecncl", &body));
    assert!(passes(json!({ "ORGN_ODNO": "1" })));
    assert!(!passes(json!({ "fm_mkpr_cvsn_yn": "Y" })) && !passes(json!({ "FM_MKPR_CVSN_YN": true })));
}

#[test]
fn a_permit_for_a_cancel_may_have_its_fields_in_a_block() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Ls, "credentials.main.max_open_orders = 0");
    let ask = |kind| {
        let call = json!({
            "method": "POST",
            "path": "/overseas-stock/order",
            "headers": { "tr_cd": "COSAT00301" },
            "params": { "COSAT00301InBlock1": { "OrdPtnCode": kind } },
        });
        bot.post("/moorline/permits", &call).status
    };
    assert_eq!([ask("08"), ask("02")], [200, 403]);
}
