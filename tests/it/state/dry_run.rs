//! A dry run is unmistakable.

use super::*;

fn mixed(rig: &Rig) -> String {
    rig.trading(Venue::Binance, "dry_run = true") + &rig.trading(Venue::Upbit, "")
}

#[test]
fn the_first_log_line_has_each_venues_mode() {
    let market = Market::new(Venue::Upbit);
    let _running = market.start(&mixed(&market));
    let logs = market.logs.text();
    let first = logs.lines().next().unwrap();
    assert!(first.contains("binance (dry run)") && first.contains("upbit (real orders)"), "{first}");
}

#[test]
fn a_strategy_that_places_real_and_pretend_orders_is_warned_once() {
    let market = Market::new(Venue::Upbit);
    let running = market.start(&mixed(&market));
    let pretend = || NewOrder::limit(Buy, "BTCUSDT", SIZE, dec!(50_000));
    let (careful, _events) = running.client("careful");
    let (hedger, _events) = running.client("hedger");
    assert!(hedger.is_dry_run("binance") && hedger.is_dry_run("Binance/main") && !hedger.is_dry_run("upbit"));
    for _ in 0..2 {
        careful.place("binance", pretend());
        hedger.place("binance", pretend());
        hedger.place("upbit", market.resting());
    }
    let warnings = market.logs.lines("dry_run_mixed");
    assert!(warnings.len() == 1 && warnings[0].contains("hedger"), "{warnings:?}");
}

#[test]
fn commands_say_that_the_account_is_a_pretend_one() {
    let market = Market::new(Venue::Binance);
    market.write(&mixed(&market));
    for arguments in ["balances VENUE", "order open VENUE", "order cancel-all VENUE", &market.buy_command(98)]
    {
        let (code, command) = market.run(arguments);
        assert!(code == 0 && command.stderr().contains("pretend"), "{arguments}");
    }
    assert!(!market.run("balances upbit").1.stderr().contains("pretend"));
}
