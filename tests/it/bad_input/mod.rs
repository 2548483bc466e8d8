//! Whatever a venue or a bot sends gets a clear error, and everything else keeps running.

#[cfg(feature = "gateway")]
mod gateway;
mod meddler;
mod rest;
mod streams;

use moorline::sim::{ACCOUNT_NUMBER, HTS_ID, Sim, Venue};
use moorline::{Client, Events, Running};

use self::meddler::Meddler;
use crate::support::{Process, Rig};

const HTML: &str = "<!DOCTYPE html><html><body><h1>Under maintenance</h1></body></html>";
const FORTY_DIGITS: &str = "1234567890123456789012345678901234567891";

/// On Linux, runs the calling test again in a process that may have 256 MiB of data, the simulator's included, and
/// a minute. True if it has, so that the caller is done.
fn has_passed_under_a_cap() -> bool {
    const CAPPED: &str = "MOORLINE_TEST_CAPPED";
    if !cfg!(target_os = "linux") || std::env::var_os(CAPPED).is_some() {
        return false;
    }
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "ulimit -d 262144 && exec \"$@\"", "sh"]).arg(std::env::current_exe().unwrap());
    let mut test =
        Process::start(command.args(["--exact", std::thread::current().name().unwrap()]).env(CAPPED, "1"));
    assert!(test.wait() == Some(0) && test.stdout().contains(" 1 passed"));
    true
}

/// Deep enough to overflow the stack of any parser that has no limit.
fn nested() -> String {
    "[".repeat(100_000) + &"]".repeat(100_000)
}

/// Replaces every number of four digits or more, but for symbols and codes, which are short and begin with a zero.
fn inflate_numbers(json: &str) -> String {
    let runs = json.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let is_figure = |run: &[u8]| run[0].is_ascii_digit() && run.len() >= if run[0] == b'0' { 10 } else { 4 };
    let runs = runs.map(|run| if is_figure(run) { FORTY_DIGITS.as_bytes() } else { run });
    String::from_utf8(runs.collect::<Vec<_>>().concat()).unwrap()
}

/// A runtime that reaches one simulated venue through a [`Meddler`].
struct Scene {
    client: Client,
    events: Events,
    running: Running,
    meddler: Meddler,
    rig: Rig,
}

impl Scene {
    fn new(venue: Venue, extra: &str) -> Scene {
        let rig = Rig::new(Sim::builder().quiet());
        let meddler = Meddler::before(rig.sim.address());
        let own = match venue {
            Venue::Binance | Venue::Upbit => String::new(),
            Venue::Kis => format!(
                "hours = 'always'\ncredentials.main.account = '{ACCOUNT_NUMBER}'\n\
                 credentials.main.hts_id = '{HTS_ID}'"
            ),
            _ => "hours = 'always'".into(),
        };
        let settings = rig.trading(venue, &format!("{own}\n{extra}"));
        let running = rig.start(&settings.replace(&rig.sim.url(), &meddler.url()));
        let (client, events) = running.client("test");
        // Start-up's own calls are over by then.
        client.balances(venue.name()).wait().unwrap();
        client.instrument(venue.name(), crate::support::symbol(venue)).wait().unwrap();
        Scene { client, events, running, meddler, rig }
    }

    #[track_caller]
    fn assert_unharmed(&self, venue: Venue) {
        self.meddler.stop();
        assert!(!self.client.balances(venue.name()).wait().unwrap().is_empty());
        assert_eq!(self.running.status().crashes, Default::default());
    }
}

/// One test for each venue, under the cap.
macro_rules! at_every_venue {
    ($($test:ident),+ $(,)?) => { $(
        mod $test {
            super::super::at_every_venue!(@each $test binance Binance upbit Upbit kis Kis kiwoom Kiwoom ls Ls);
        }
    )+ };
    (@each $test:ident $($name:ident $venue:ident)+) => { $(
        #[test]
        fn $name() {
            if !crate::bad_input::has_passed_under_a_cap() {
                super::$test(moorline::sim::Venue::$venue);
            }
        }
    )+ };
}
use at_every_venue;
