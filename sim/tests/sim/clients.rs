//! Other people's clients, unmodified, against the simulator.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use moorline_sim::{OrderState, Sim, SimBuilder, Venue};

/// Runs a script, which places one order on each of `venues` and cancels it.
fn run(sim: SimBuilder, script: &str, venues: &[Venue]) {
    let python = std::env::var_os("MOORLINE_PYTHON")
        .expect("set MOORLINE_PYTHON to a Python that has tests/clients/requirements.txt installed");
    let sim = sim.start().unwrap();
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
    run(Sim::builder(), "with_ccxt.py", &Venue::ALL);
}

#[test]
#[ignore = "needs Python with upbit-sdk"]
fn upbit_sdk_reads_streams_and_trades() {
    run(Sim::builder(), "with_upbit_sdk.py", &[Venue::Upbit]);
}

#[test]
#[ignore = "needs Python with python-kis"]
fn python_kis_reads_streams_and_trades() {
    // It knows only the older frames, and asks for an approval key with every subscription.
    let sim = Sim::builder()
        .rules(Venue::Kis, |rules| (rules.legacy_frames, rules.page_size) = (true, Some(4)))
        .limit(Venue::Kis, "approval", 100, Duration::from_secs(1));
    run(sim, "with_python_kis.py", &[Venue::Kis]);
}
