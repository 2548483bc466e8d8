//! Other people's clients, unmodified, against the simulator.

use std::path::Path;
use std::process::Command;

use moorline_sim::{OrderState, Sim, Venue};

/// Runs a script, which places one order on each of `venues` and cancels it.
fn run(script: &str, venues: &[Venue]) {
    let python = std::env::var_os("MOORLINE_PYTHON")
        .expect("set MOORLINE_PYTHON to a Python that has tests/clients/requirements.txt installed");
    let sim = Sim::builder().start().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/clients").join(script);
    assert!(Command::new(python).arg(script).arg(sim.url()).status().unwrap().success());
    for &venue in venues {
        assert_eq!(
            sim.orders(venue).iter().map(|order| order.state).collect::<Vec<_>>(),
            [OrderState::Cancelled]
        );
    }
}

#[test]
#[ignore = "needs Python with ccxt"]
fn ccxt_reads_streams_and_trades() {
    run("with_ccxt.py", &Venue::ALL);
}

#[test]
#[ignore = "needs Python with upbit-sdk"]
fn upbit_sdk_reads_streams_and_trades() {
    run("with_upbit_sdk.py", &[Venue::Upbit]);
}
