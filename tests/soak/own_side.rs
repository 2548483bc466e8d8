//! The faults of Moorline's own side, none of which may hold back a cancel.

use moorline::sim::{RestFault, SECRET, Sim, Venue};

use crate::bot::{Bot, Sent};
use crate::fleet::Fleet;
use crate::support::Process;
use crate::worker::{FLOOD, Role};

const STRANGER: &str = "stranger";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum OwnFault {
    Halt,
    /// Something holds the lock of every limits database, as a frozen sibling would.
    LockedLimits,
    LockedJournal,
    /// An idle process is started and killed, again and again.
    CrashLoop,
    /// The mortal process asks for more reads than its queue holds.
    FullQueue,
    /// A 403 on one route, a 429 on another counter, and a ban of an unlisted key.
    PausesElsewhere,
}

pub const OWN_FAULTS: [OwnFault; 6] = [
    OwnFault::Halt,
    OwnFault::LockedLimits,
    OwnFault::LockedJournal,
    OwnFault::CrashLoop,
    OwnFault::FullQueue,
    OwnFault::PausesElsewhere,
];

/// What keeps the present fault going. They come one at a time.
#[derive(Default)]
pub struct OwnSide {
    locks: Vec<rusqlite::Connection>,
    command: Option<Process>,
    calls: Vec<Sent>,
    /// How many times the crash loop has been called on, while there is one.
    crash_turns: Option<u32>,
}

impl OwnSide {
    pub fn begin(&mut self, fault: OwnFault, sim: &Sim, fleet: &Fleet) {
        match fault {
            OwnFault::Halt => self.command = Some(fleet.command(Role::Lasting, "halt")),
            OwnFault::LockedLimits => self.lock(fleet, "limits.db"),
            OwnFault::LockedJournal => self.lock(fleet, "orders.db"),
            OwnFault::CrashLoop => self.crash_turns = Some(0),
            OwnFault::FullQueue => std::fs::write(fleet.folder().join(FLOOD), "").unwrap(),
            OwnFault::PausesElsewhere => self.pause_others(sim, fleet),
        }
    }

    fn lock(&mut self, fleet: &Fleet, database: &str) {
        let mut dirs = [Role::Lasting, Role::Mortal].map(|role| fleet.state_dir(role)).to_vec();
        dirs.dedup();
        for dir in dirs {
            let lock = rusqlite::Connection::open(dir.join(database)).unwrap();
            // A frozen process may hold it already.
            lock.busy_timeout(crate::support::ms(300)).unwrap();
            let _ = lock.execute_batch("BEGIN IMMEDIATE");
            self.locks.push(lock);
        }
    }

    fn pause_others(&mut self, sim: &Sim, fleet: &Fleet) {
        let (binance, upbit) = (Bot::at(fleet.gateway(Venue::Binance)), Bot::at(fleet.gateway(Venue::Upbit)));
        let (wait, wallet) = ([("retry-after", "20")], "/sapi/v1/capital/config/getall");
        sim.script(
            Venue::Binance,
            "GET",
            "/api/v3/ping",
            1,
            RestFault::reply(403, &[], "<html>Blocked</html>"),
        );
        sim.script(Venue::Binance, "GET", wallet, 1, RestFault::reply(429, &wait, r#"{"code":-1003}"#));
        sim.script(Venue::Upbit, "GET", "/v1/api_keys", 1, RestFault::reply(418, &wait, ""));
        sim.add_key(Venue::Upbit, STRANGER, STRANGER, SECRET);
        self.calls = vec![
            binance.send("GET", "/api/v3/ping", ""),
            binance.binance("GET", wallet, "recvWindow=5000"),
            upbit.with_key(STRANGER, SECRET).upbit("GET", "/v1/api_keys", ""),
        ];
    }

    /// Called ten times a second.
    pub fn keep_up(&mut self, fleet: &Fleet) {
        if let Some(turns) = &mut self.crash_turns {
            *turns += 1;
            if *turns % 5 == 1 {
                self.command = Some(fleet.command(Role::Mortal, "run"));
            }
        }
    }

    pub fn end(&mut self, fault: OwnFault, fleet: &Fleet) {
        if fault == OwnFault::Halt {
            self.command.as_mut().unwrap().wait();
            assert_eq!(fleet.command(Role::Lasting, "resume").wait(), Some(0));
        }
        *self = OwnSide::default();
    }
}
