//! Tells a webhook when something grave begins and when it ends. It reads telemetry, not the logs.

mod format;
mod outbox;

use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::hub::{Courier, Hub, Monitor, ProxySetting, Resolver};
use moorline_actors::store::StoreError;
use secrecy::{ExposeSecret, SecretString};

pub(crate) use self::format::Format;
use self::outbox::Outbox;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const SEND_WITHIN: Duration = Duration::from_secs(10);
/// How long a stop waits for the last message.
const FAREWELL_WITHIN: Duration = Duration::from_secs(2);

/// The `[alerts]` table.
#[derive(Clone)]
pub(crate) struct Webhook {
    pub url: SecretString,
    pub proxy: ProxySetting,
    pub format: Format,
    /// What messages call this runtime.
    pub name: String,
    /// How long a problem that usually passes must last.
    pub after: Duration,
    /// The least time between two messages.
    pub every: Duration,
}

pub(crate) fn start(hub: &mut Hub, webhook: Webhook, resolver: Resolver) -> Result<(), StoreError> {
    let monitor = hub.monitor().clone();
    hub.start_service("moorline-alerts", async move |stopped| {
        let courier = match Courier::new(SEND_WITHIN, &webhook.proxy, resolver) {
            Ok(courier) => courier,
            Err(cause) => return tracing::error!(event = "webhook_failed", cause, "no alert will be sent"),
        };
        let outbox = Outbox::new(webhook.after, webhook.every);
        let mut sender = Sender { webhook, courier, monitor, outbox };
        let keep_sending = async {
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                sender.look(false).await;
            }
        };
        tokio::select! {
            _ = stopped => {}
            () = keep_sending => {}
        }
        // A runtime that stops because its last strategy failed must still say so.
        let _ = tokio::time::timeout(FAREWELL_WITHIN, sender.look(true)).await;
    })
}

struct Sender {
    webhook: Webhook,
    courier: Courier,
    monitor: Monitor,
    outbox: Outbox,
}

impl Sender {
    async fn look(&mut self, last: bool) {
        self.outbox.handle_problems(self.monitor.problems(), Timestamp::now());
        let Some(alerts) = self.outbox.poll(last, Timestamp::now()) else { return };
        let Webhook { format, name, .. } = &self.webhook;
        let (body, told) = (format.body(name, &alerts), format.room(name, &alerts));
        // A reply's body may quote the address, so only its status is told.
        let cause = match self.courier.post(self.webhook.url.expose_secret(), body.to_string()).await {
            Ok(reply) if (200..300).contains(&reply.status()) => return self.outbox.handle_delivered(told),
            Ok(reply) => format!("HTTP {}", reply.status()),
            Err(cause) => cause,
        };
        tracing::warn!(event = "webhook_failed", cause, "the alerts are kept for the next try");
    }
}
