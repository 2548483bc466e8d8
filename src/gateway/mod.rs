//! Answers other bots as the venue itself would, inside the same limits as the strategies.

mod calls;
mod frames;
pub(crate) mod front;
mod http;
mod memory;
pub(crate) mod names;
mod permits;
mod ports;
mod sockets;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use moorline_actors::Permit;
use moorline_actors::hub::{Hub, VenueSetup, start_thread};
use moorline_actors::relay::Relay;
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::calls::come_back_in;
use self::front::Front;
use self::names::Names;
use self::ports::Door;
use crate::access::Access;
use crate::error::Error;

/// How long a stop waits for bots' writes to be answered.
const WRITES_PATIENCE: Duration = Duration::from_secs(15);

/// Makes a venue's front.
pub(crate) type MakeFront = fn(Arc<VenueSetup>, &GatewaySettings) -> Box<dyn Front>;

/// One venue's `gateway` and `bots` settings.
#[derive(Clone)]
pub(crate) struct GatewaySettings {
    pub venue: &'static str,
    pub front: MakeFront,
    /// Where to listen, and for which bot if the port is one's own. The common port is first.
    pub ports: Vec<(SocketAddr, Option<String>)>,
    pub read_wait: Duration,
    pub order_wait: Duration,
    /// How long a public stream may be down before its bots' sockets are closed.
    pub stream_wait: Duration,
    /// Whether stream records are cut down to an older layout, where the venue has had one.
    pub legacy_frames: bool,
}

/// What all of a venue's bots share.
struct Gate {
    settings: GatewaySettings,
    access: Access,
    front: Box<dyn Front>,
    relay: Relay,
    names: Names,
    permits: Mutex<HashMap<String, Permit>>,
    stopping: watch::Sender<bool>,
    /// Each write that awaits its answer holds a receiver.
    writes: watch::Sender<()>,
}

/// A venue's ports, open and not yet served.
pub(crate) struct Bound(GatewaySettings, Vec<Door>);

/// A venue's gateway. Dropping it lets writes finish, and closes the ports and the sockets.
pub(crate) struct Gateway {
    gate: Arc<Gate>,
    pub addresses: Vec<(SocketAddr, Option<String>)>,
    thread: Option<JoinHandle<()>>,
}

fn failure(settings: &GatewaySettings, address: SocketAddr, cause: io::Error) -> Error {
    Error::Gateway { venue: settings.venue, address, cause }
}

impl Bound {
    /// This comes before anything else starts, so that a port in use costs the venue nothing.
    pub fn open(settings: GatewaySettings) -> Result<Bound, Error> {
        // The usual allowance of descriptors is 1,024, and there may be several venues.
        let _ = rlimit::increase_nofile_limit(8 * ports::MOST_CONNECTIONS as u64);
        let open = |(address, bot): &(SocketAddr, Option<String>)| {
            Door::open(*address, bot.clone()).map_err(|cause| failure(&settings, *address, cause))
        };
        let doors = settings.ports.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Bound(settings, doors))
    }

    pub fn serve(self, hub: &Hub, access: &Access) -> Result<Gateway, Error> {
        let Bound(settings, doors) = self;
        let addresses: Vec<_> = doors.iter().map(|door| (door.address, door.bot.clone())).collect();
        let fail = |cause| failure(&settings, addresses[0].0, cause);
        let relay = hub.relay(settings.venue, settings.stream_wait);
        let relay = relay.ok_or_else(|| fail(io::Error::other("the venue has stopped")))?;
        let gate = Arc::new(Gate {
            access: access.clone(),
            front: (settings.front)(relay.setup().clone(), &settings),
            names: Names::new(addresses.iter().filter_map(|(_, bot)| bot.as_deref()), &relay.setup().keys),
            relay,
            permits: Mutex::default(),
            stopping: watch::Sender::new(false),
            writes: watch::Sender::new(()),
            settings: settings.clone(),
        });
        let ((report, started), served) = (mpsc::channel(), gate.clone());
        let run = move || actix::System::new().block_on(served.run(doors, report));
        let thread = start_thread(&format!("{}-gateway", settings.venue), run).map_err(fail)?;
        started.recv().map_err(io::Error::other).flatten().map_err(fail)?;
        for (address, bot) in &addresses {
            tracing::info!(event = "gateway", venue = settings.venue, %address, bot, "serving bots");
        }
        Ok(Gateway { gate, addresses, thread: Some(thread) })
    }
}

impl Gate {
    async fn run(self: Arc<Self>, doors: Vec<Door>, report: mpsc::Sender<io::Result<()>>) {
        let (gate, sockets) = (self.clone(), actix_rt::Arbiter::current());
        let server = self.relay.run(async move |passage| match ports::serve(gate, passage, sockets, doors) {
            Ok(server) => drop((report.send(Ok(())), server.await)),
            Err(error) => drop(report.send(Err(error))),
        });
        let stop = async {
            let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
            let _ = tokio::time::timeout(WRITES_PATIENCE, self.writes.closed()).await;
            self.relay.close().await;
            // The last answers and close frames are on their way out.
            tokio::time::sleep(Duration::from_millis(50)).await;
        };
        tokio::select! {
            _ = server => {}
            () = stop => {}
            never = memory::keep_sweeping() => match never {},
        }
    }

    /// Logs why a bot was closed, and shows that as a problem.
    async fn report_refused(&self, bot: &'static str, why: String) {
        let error = moorline_actors::NotSent::Invalid(why).into();
        self.relay.run(async move |passage| passage.observe_error(bot, &error)).await;
    }

    async fn report_closed(&self, bot: &'static str, why: &str) {
        tracing::warn!(
            event = "bot_closed",
            venue = self.settings.venue,
            bot,
            why,
            "closing a bot's connection"
        );
        let why = why.to_owned();
        self.relay.run(async move |passage| passage.observe_closed(bot, &why)).await;
    }
}

impl Gateway {
    pub fn venue(&self) -> &'static str {
        self.gate.settings.venue
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.gate.stopping.send_replace(true);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
