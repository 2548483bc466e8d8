//! The two trading processes, and the Redis between them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use moorline::sim::{ACCOUNT_NUMBER, HTS_ID, Venue};

use crate::redis::{Redis, free_port};
use crate::support::{Process, Rig, eventually};
use crate::worker::{CALM, Orders, Role};
use crate::{Faults, Plan};

const SNAPSHOTS: &str = "--save 7 1";

pub struct Fleet<'a> {
    rig: &'a Rig,
    plan: &'a Plan,
    began: jiff::Timestamp,
    redis: Option<Redis>,
    /// By role. The mortal one is missing between a kill and its next start.
    workers: [Option<Process>; 2],
    /// What the killed ones printed.
    past: Vec<String>,
}

impl<'a> Fleet<'a> {
    /// The mortal process starts first, so that its first death hands the brokers' sockets over.
    pub fn start(rig: &'a Rig, plan: &'a Plan) -> Fleet<'a> {
        let _ = std::fs::remove_dir_all(&plan.records);
        std::fs::create_dir_all(&plan.records).unwrap();
        let redis = plan.redis.then(|| Redis::start(rig, free_port(), SNAPSHOTS));
        let began = jiff::Timestamp::now();
        let mut fleet = Fleet { rig, plan, began, redis, workers: [None, None], past: Vec::new() };
        for role in [Role::Mortal, Role::Lasting] {
            std::fs::write(rig.folder().join(role.settings_file()), fleet.settings(role)).unwrap();
            fleet.launch(role);
            eventually("it has started", || fleet.worker(role).stdout().contains("@started"));
        }
        fleet
    }

    pub fn folder(&self) -> &Path {
        self.rig.folder()
    }

    /// Runs a `moorline` command with a role's settings.
    pub fn command(&self, role: Role, arguments: &str) -> Process {
        self.rig.command(&format!("{arguments} -c {}", role.settings_file()))
    }

    pub fn state_dir(&self, role: Role) -> PathBuf {
        self.rig.folder().join(if self.plan.redis { format!("state-{role:?}") } else { "state".into() })
    }

    /// Waits are a fraction of their defaults, so that a short run sees each of them end.
    fn settings(&self, role: Role) -> String {
        let shared = self.redis.as_ref().map(|redis| format!("shared.{}", redis.table())).unwrap_or_default();
        let mut toml =
            format!("state_dir = {:?}\nadmin.listen = '127.0.0.1:0'\n{shared}\n", self.state_dir(role));
        for venue in Venue::EVERY {
            let mut lines = vec![
                "timeout = '3s'\nsettle_after = '4s'".to_owned(),
                "stream.ping_every = '2s'\nstream.pong_within = '3s'\nstream.stale_after = '5s'".to_owned(),
            ];
            if Venue::BROKERS.contains(&venue) {
                lines.push("hours = 'always'".into());
            } else {
                lines.push(format!("stream.rotate_after = '70s'\nconnections = {}", 1 + role as usize));
            }
            if venue == Venue::Kis {
                lines.push(format!("credentials.main.account = '{ACCOUNT_NUMBER}'"));
                lines.push(format!("credentials.main.hts_id = '{HTS_ID}'"));
            }
            if role == Role::Lasting {
                lines.push("gateway = '127.0.0.1:0'\nbots.read_wait = '5s'".into());
            }
            toml += &self.rig.trading(venue, &lines.join("\n"));
        }
        toml
    }

    pub fn launch(&mut self, role: Role) {
        let seed =
            self.plan.seed.wrapping_mul(10_000).wrapping_add((self.past.len() * 2 + role as usize) as u64);
        let orders = Orders { role, seed, began: self.began, state_dir: self.state_dir(role) };
        self.workers[role as usize] = Some(Process::start(orders.command().current_dir(self.rig.folder())));
    }

    pub fn worker(&self, role: Role) -> &Process {
        self.workers[role as usize].as_ref().unwrap()
    }

    pub fn gateway(&self, venue: Venue) -> SocketAddr {
        let (output, marker) = (self.worker(Role::Lasting).stdout(), format!("@gateway {} ", venue.name()));
        output.lines().find_map(|line| line.strip_prefix(&marker)).unwrap().parse().unwrap()
    }

    /// Waits for a process to end, and keeps its output. Returns its exit code and what it printed.
    fn bury(&mut self, role: Role) -> (Option<i32>, String) {
        let mut worker = self.workers[role as usize].take().unwrap();
        let code = worker.wait();
        let life = if role == Role::Mortal { self.past.len() } else { 0 };
        let file = self.plan.records.join(format!("{role:?}-{life:03}").to_lowercase());
        std::fs::write(file.with_extension("told"), worker.stdout()).unwrap();
        std::fs::write(file.with_extension("log"), worker.stderr()).unwrap();
        (code, worker.stdout())
    }

    /// Returns its exit code, if it had ended already.
    pub fn kill_mortal(&mut self) -> Option<i32> {
        self.workers[Role::Mortal as usize].as_mut().unwrap().kill();
        let (code, output) = self.bury(Role::Mortal);
        self.past.push(output);
        code
    }

    pub fn redis(&mut self) -> &mut Redis {
        self.redis.as_mut().unwrap()
    }

    pub fn restart_redis(&mut self, empty: bool) {
        if empty {
            let _ = std::fs::remove_file(self.rig.folder().join("dump.rdb"));
        }
        self.redis = Some(Redis::start(self.rig, self.redis().port, SNAPSHOTS));
    }

    /// Tells the strategies to close their orders.
    pub fn wind_down(&self) {
        std::fs::write(self.rig.folder().join(CALM), "").unwrap();
    }

    pub fn has_recovered(&self) -> bool {
        self.workers.iter().flatten().all(|worker| worker.stdout().contains("@recovered"))
    }

    /// Stops both in order. Returns what every process printed, the lasting one first.
    pub fn stop(mut self, faults: &mut Faults) -> Vec<String> {
        let roles = [Role::Lasting, Role::Mortal];
        roles.into_iter().for_each(|role| self.worker(role).signal("TERM"));
        let [lasting, mortal] = roles.map(|role| {
            let (code, output) = self.bury(role);
            if code != Some(0) || !output.contains("@recovered") {
                let awaited = output.lines().rfind(|line| line.starts_with("@awaits")).unwrap_or_default();
                faults.push(format!("{role:?} did not recover and stop: exit code {code:?}, {awaited}"));
            }
            output
        });
        for role in roles {
            let journal = rusqlite::Connection::open(self.state_dir(role).join("orders.db")).unwrap();
            // An order that has just been told as not sent keeps its entry for as long as it may turn up.
            let count = "SELECT count(*) FROM orders WHERE (body ->> '$.end.acknowledged') IS NOT TRUE";
            let left: u32 = journal.query_row(count, [], |row| row.get(0)).unwrap();
            faults.extend((left > 0).then(|| format!("{left} orders are left in the journal of {role:?}")));
        }
        [vec![lasting], self.past, vec![mortal]].concat()
    }
}
