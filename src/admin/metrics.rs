//! The status in Prometheus's text format. No label holds a symbol, a caller's own path, an order or a socket's number.

use std::collections::BTreeMap;

use moorline_actors::FeedState;
use moorline_actors::status::{Cap, Feed, Limit, Status, VenueStatus};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

type Outcome = prometheus::Result<()>;
/// A metric's name and help, and how to read it.
type Reading<T, V> = (&'static str, &'static str, fn(&T) -> V);

const OF_LIMITS: [Reading<Limit, f64>; 10] = [
    ("quota_limit", "The most that a window admits.", |limit| limit.max as f64),
    ("quota_window_seconds", "The window's length.", |limit| limit.window_seconds),
    ("quota_used", "What counts against the window now, whoever spent it.", |limit| limit.used as f64),
    ("quota_used_by_other_processes", "The part spent by other Moorline processes.", |limit| {
        limit.other_processes as f64
    }),
    ("quota_held_for_ended_processes", "The part held for processes that have ended.", |limit| {
        limit.ended_processes as f64
    }),
    ("quota_used_by_outsiders", "The part that no Moorline process explains.", |limit| {
        limit.outsiders as f64
    }),
    ("queued_calls", "Calls that wait for a permit.", |limit| limit.queued as f64),
    ("longest_wait_seconds", "The last minute's longest wait for a permit, ended or not.", |limit| {
        limit.longest_wait_seconds
    }),
    ("permits_total", "Permits granted.", |limit| limit.permits as f64),
    ("permit_wait_seconds_total", "Time that granted permits were waited for.", |limit| limit.waited_seconds),
];

const OF_CHANNELS: [Reading<Feed, Option<f64>>; 2] = [
    ("feed_age_seconds", "The age of the oldest of the feeds' newest events.", |feed| feed.age_seconds),
    ("feed_lag_seconds", "The most that a feed's newest event trailed the venue's clock.", |feed| {
        feed.lag_seconds
    }),
];

const STATES: [FeedState; 6] = [
    FeedState::Connecting,
    FeedState::Live,
    FeedState::Stale,
    FeedState::Fallback,
    FeedState::Closed,
    FeedState::Failed,
];

enum Family {
    Counter(CounterVec),
    Gauge(GaugeVec),
}

#[derive(Default)]
struct Metrics {
    registry: Registry,
    families: BTreeMap<&'static str, Family>,
}

impl Metrics {
    /// Adds `value` to a series. A name that ends in `_total` is a counter, as Prometheus's rules have it.
    fn add(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: f64) -> Outcome {
        let (keys, values): (Vec<_>, Vec<_>) = labels.iter().copied().unzip();
        if !self.families.contains_key(name) {
            let options = Opts::new(name, help).namespace("moorline");
            let family = match name.ends_with("_total") {
                true => Family::Counter(CounterVec::new(options, &keys)?),
                false => Family::Gauge(GaugeVec::new(options, &keys)?),
            };
            self.registry.register(match &family {
                Family::Counter(counters) => Box::new(counters.clone()),
                Family::Gauge(gauges) => Box::new(gauges.clone()),
            })?;
            self.families.insert(name, family);
        }
        match &self.families[name] {
            Family::Counter(counters) => counters.get_metric_with_label_values(&values)?.inc_by(value),
            Family::Gauge(gauges) => gauges.get_metric_with_label_values(&values)?.add(value),
        }
        Ok(())
    }

    fn add_limits(&mut self, venue: &str, status: &Status) -> Outcome {
        for (name, limit) in &status.venues[venue].limits {
            let labels = [("venue", venue), ("limit", name)];
            OF_LIMITS.iter().try_for_each(|(name, help, read)| self.add(name, help, &labels, read(limit)))?;
            if let Some(quota) = status.quotas.get(&format!("{venue}/{name}")) {
                self.add("quota_reported", "The venue's own last reading.", &labels, quota.used as f64)?;
            }
            for (caller, spend) in &limit.spenders {
                let labels = [labels[0], labels[1], ("caller", caller)];
                self.add("quota_spent_total", "What a caller has spent.", &labels, spend.total as f64)?;
            }
        }
        Ok(())
    }

    fn add_feeds(&mut self, venue: &str, feeds: &[Feed]) -> Outcome {
        let mut channels: BTreeMap<&str, Vec<&Feed>> = BTreeMap::new();
        feeds.iter().for_each(|feed| channels.entry(&feed.channel).or_default().push(feed));
        for (channel, feeds) in channels {
            let labels = [("venue", venue), ("channel", channel)];
            for state in STATES {
                let count = feeds.iter().filter(|feed| feed.state == state).count();
                let labels = [labels[0], labels[1], ("state", state.as_str())];
                self.add("feeds", "Subscriptions in each state.", &labels, count as f64)?;
            }
            for (name, help, read) in OF_CHANNELS {
                let most = feeds.iter().filter_map(|feed| read(feed)).reduce(f64::max);
                most.map_or(Ok(()), |most| self.add(name, help, &labels, most))?;
            }
        }
        Ok(())
    }

    fn add_caps(&mut self, venue: &str, caps: &[Cap]) -> Outcome {
        for Cap { credential, name, currency, max, used, .. } in caps {
            let labels =
                [("venue", venue), ("credential", credential), ("cap", name), ("currency", currency)];
            // Prometheus has only doubles. The exact amounts are in /status.
            let [max, used] = [max, used].map(|amount| f64::try_from(*amount).unwrap_or(f64::NAN));
            self.add("cap_limit", "The most that a cap admits.", &labels, max)?;
            self.add("cap_used", "What counts against a cap now.", &labels, used)?;
        }
        Ok(())
    }

    fn add_counts(&mut self, venue: &str, of: &VenueStatus) -> Outcome {
        for (name, help, label, counts) in [
            ("calls_total", "Calls and dials that left, by how they ended.", "outcome", &of.calls),
            ("feed_events_total", "Market data events delivered.", "channel", &of.events),
            ("feed_gaps_total", "Gaps that could not be filled.", "channel", &of.gaps),
            ("disconnects_total", "Sockets lost.", "cause", &of.disconnects.since_start),
        ] {
            for (key, count) in counts {
                self.add(name, help, &[("venue", venue), (label, key)], *count as f64)?;
            }
        }
        for (caller, reasons) in &of.refusals {
            for (reason, count) in reasons {
                let labels = [("venue", venue), ("caller", caller), ("reason", reason)];
                self.add(
                    "refused_calls_total",
                    "Calls and orders that were not sent.",
                    &labels,
                    *count as f64,
                )?;
            }
        }
        let labels = [("venue", venue)];
        self.add("dry_run", "1 if its orders are only pretended.", &labels, f64::from(u8::from(of.dry_run)))?;
        self.add("processes", "Moorline processes that share the limits.", &labels, of.processes as f64)?;
        self.add(
            "unknown_orders",
            "Orders whose outcome is unknown.",
            &labels,
            of.unknown_orders.len() as f64,
        )
    }
}

/// `upbit/connection/7` becomes `upbit/connection`.
fn without_socket(actor: &str) -> &str {
    actor.find("/connection/").map_or(actor, |at| &actor[..at + "/connection".len()])
}

pub(super) fn render(status: &Status) -> prometheus::Result<String> {
    let mut metrics = Metrics::default();
    let healthy = !status.problems.iter().any(|problem| problem.kind.is_failure());
    metrics.add("healthy", "1 unless /health fails.", &[], f64::from(u8::from(healthy)))?;
    metrics.add("build_info", "The version.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0)?;
    metrics.add("start_time_seconds", "When the runtime started.", &[], status.started.as_second() as f64)?;
    for (venue, of) in &status.venues {
        metrics.add_limits(venue, status)?;
        metrics.add_feeds(venue, &of.feeds)?;
        metrics.add_caps(venue, &of.caps)?;
        metrics.add_counts(venue, of)?;
        let undecodable = status.undecodable.get(venue).map_or(0.0, |count| *count as f64);
        metrics.add(
            "undecodable_messages_total",
            "Stream messages skipped.",
            &[("venue", venue)],
            undecodable,
        )?;
    }
    for actor in
        status.actors.iter().filter(|actor| !status.crashes.contains_key(*actor)).chain(status.crashes.keys())
    {
        let restarts = status.crashes.get(actor).map_or(0.0, |crashes| crashes.restarts as f64);
        metrics.add("actor_restarts_total", "Restarts.", &[("actor", without_socket(actor))], restarts)?;
    }
    for problem in &status.problems {
        let labels = [("kind", problem.kind.as_str()), ("subject", without_socket(&problem.subject))];
        metrics.add("problems", "Problems that stand now.", &labels, 1.0)?;
        if let Some(until) = problem.until {
            let left = until.duration_since(status.time).as_secs_f64().max(0.0);
            metrics.add("pause_remaining_seconds", "Time until a pause ends.", &labels, left)?;
        }
    }
    TextEncoder::new().encode_to_string(&metrics.registry.gather())
}
