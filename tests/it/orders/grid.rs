//! `examples/grid.rs`, as a real process.

use super::trader::*;
use crate::support::example;

on_both_venues!(the_grid_survives_kill_9_without_doubling_its_orders, the_grid_runs_as_a_dry_run);

fn market(venue: Venue, settings: impl Fn(&Market) -> String) -> Market {
    let market = Market::new(venue);
    let (name, symbol) = (market.name(), market.symbol());
    let grid = format!(
        "venue = \"{name}\"\nsymbol = \"{symbol}\"\nsize = \"{SIZE}\"\nspacing = \"0.05\"\nlevels = 3"
    );
    market.write(&format!("{}[strategies.grid]\n{grid}", settings(&market)));
    market.sim.set_trade_rate(venue, symbol, 20.0).unwrap();
    market
}

fn start(market: &Market) -> Process {
    market.spawn(&example("grid"), "moorline.toml")
}

#[track_caller]
fn until_said(grid: &Process, words: &str, times: usize) {
    eventually(words, || grid.stdout().matches(words).count() >= times);
}

fn the_grid_survives_kill_9_without_doubling_its_orders(venue: Venue) {
    let market = market(venue, |market| market.settings("timeout = \"100s\""));
    // It dies without having heard of any of its orders, and the first queries deny them.
    market.cut_stream();
    market.sim.set_query_lag(venue, secs(2));
    market.sim.set_order_faults(venue, &[(OrderFault::ExecutedThenSilent, 1.0)]);
    let mut grid = start(&market);
    eventually("three orders rest", || market.open() == 3);
    grid.kill();
    assert_eq!(grid.stdout(), "");

    market.sim.set_order_faults(venue, &[]);
    market.sim.set_query_lag(venue, ms(0));
    market.sim.refuse_private_handshakes(venue, false);
    let mut grid = start(&market);
    until_said(&grid, "is open", 3);
    grid.kill();

    // Every level is tended in the turn that places this sell, so any double would come with it.
    let highest = market.held().into_iter().max_by_key(|order| order.price).unwrap();
    market.sim.set_price(venue, market.symbol(), market.price(96)).unwrap();
    market.fill(&highest.id, None);
    let grid = start(&market);
    until_said(&grid, "level 1: sell", 1);
    std::thread::sleep(ms(1500));
    let sides: Vec<_> = market.held().iter().map(|order| order.side).collect();
    assert_eq!(
        (sides, market.open()),
        (vec![sim::Side::Buy, sim::Side::Buy, sim::Side::Buy, sim::Side::Sell], 3)
    );
}

fn the_grid_runs_as_a_dry_run(venue: Venue) {
    let market = market(venue, |market| market.public(venue, "dry_run = true"));
    let mut grid = start(&market);
    until_said(&grid, "is open", 3);
    market.sim.set_price(venue, market.symbol(), market.price(94)).unwrap();
    until_said(&grid, "level 1: sell", 1);
    market.sim.set_price(venue, market.symbol(), market.price(101)).unwrap();
    until_said(&grid, "is filled", 2);
    // The level's next order is journaled after the sell's end, which the next start would otherwise be told again.
    until_said(&grid, "is open", 5);
    grid.kill();
    let mut grid = start(&market);
    until_said(&grid, "is open", 3);

    // The next pretend account lacks what this sell offers, so its level has to buy again.
    market.sim.set_price(venue, market.symbol(), market.price(94)).unwrap();
    until_said(&grid, "level 1: sell", 1);
    grid.kill();
    let grid = start(&market);
    let is_buying = |line: &str| line.starts_with("level 1: buy") && line.ends_with("is open");
    eventually("it buys again", || grid.stdout().lines().any(is_buying));
    assert_eq!((market.calls("POST"), market.held().len()), (0, 0));
}

#[cfg(unix)]
#[test]
#[ignore = "needs Python"]
fn closing_the_terminal_stops_it_in_order() {
    let market = market(Venue::Upbit, |market| market.settings("credentials.main.cancel_on_exit = true"));
    let mut command = std::process::Command::new(std::env::var("MOORLINE_PYTHON").unwrap());
    // The tests may run under `nohup` themselves, which the program would inherit.
    let script =
        "import pty, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL); pty.spawn(sys.argv[1:])";
    command.args(["-c", script]).arg(example("grid")).arg("moorline.toml");
    let mut terminal = Process::start(command.current_dir(market.folder()));
    until_said(&terminal, "is open", 3);
    terminal.kill();
    eventually("its orders are cancelled", || market.open() == 0);
}
