//! Free cash is the account's own, and one odd holding costs no other.

use moorline::Decimal;
use moorline::sim::{ACCOUNT, RestFault, Venue};

use super::{NAVER, at_broker, quiet, settings, spoil};
use crate::support::Rig;

at_each_broker!(free_cash_holds_no_margin, a_holding_with_a_blank_free_part_comes_with_none_of_it_free);

fn free_cash_holds_no_margin(venue: Venue) {
    let rig = Rig::new(quiet());
    rig.sim.set_balance(venue, ACCOUNT, "KRW", 12_550.into()).unwrap();
    let running = rig.start(&settings(&rig, venue, ""));
    let cash = running.client("test").0.balances(venue.name()).wait().unwrap().remove(0);
    assert_eq!((cash.currency.as_str(), cash.free, cash.locked), ("KRW", 12_550.into(), Decimal::ZERO));
}

#[test]
fn kiwooms_free_cash_is_never_more_than_is_left_after_settlement_and_never_guessed() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kiwoom, ""));
    for (without_margin, free, locked) in [("000000000017000", 12_550, 0), ("", 0, 12_550)] {
        let body = serde_json::json!({
            "return_code": 0, "entr": "17534", "d2_entra": "12550", "ord_alow_amt": "85341",
            "100stk_ord_alow_amt": without_margin,
        });
        rig.sim.script(Venue::Kiwoom, "POST", "kt00001", 1, RestFault::reply(200, &[], body.to_string()));
        let cash = running.client("test").0.balances("kiwoom").wait().unwrap().remove(0);
        assert_eq!((cash.free, cash.locked), (free.into(), locked.into()));
    }
}

fn a_holding_with_a_blank_free_part_comes_with_none_of_it_free(venue: Venue) {
    let rig = Rig::new(quiet());
    spoil(&rig, venue, NAVER, at_broker(venue, ["ord_psbl_qty", "trde_able_qty", "mdposqt"]), "");
    let running = rig.start(&settings(&rig, venue, ""));
    let balances = running.client("test").0.balances(venue.name()).wait().unwrap();
    assert_eq!(balances.len(), rig.sim.symbols(venue).len() + 1);
    for balance in balances {
        let held = rig.sim.balance(venue, ACCOUNT, &balance.currency).unwrap().free;
        let expected = if balance.currency == NAVER { (Decimal::ZERO, held) } else { (held, Decimal::ZERO) };
        assert_eq!((balance.free, balance.locked), expected, "{}", balance.currency);
    }
    assert!(rig.logs.lines("row_unreadable").concat().contains(NAVER));
}
