//! Finds the mistakes in a profile that would leave a call unmetered or a timer spinning.

use std::time::Duration;

use super::{Cost, Profile};

const SPANS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(366 * 86_400);
const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

impl Profile {
    /// Says what is wrong with it, and the fix.
    pub fn check(&self) -> Result<(), String> {
        require((0.01..=1.0).contains(&self.utilization), || "utilization: use 0.01 to 1".into())?;
        require(!self.environments.is_empty(), || {
            "environments: there is none; add `environments.live`".into()
        })?;
        require(!self.limits.is_empty(), || "limits: there is none; add at least one".into())?;
        let stream = &self.stream;
        for (name, span) in [
            ("timeout", self.timeout),
            ("ban_wait", self.ban_wait),
            ("settle_after", self.settle_after),
            ("stream.ping_every", stream.ping_every),
            ("stream.pong_within", stream.pong_within),
            ("stream.stale_after", stream.stale_after),
            ("stream.rotate_after", stream.rotate_after),
        ] {
            require(SPANS.contains(&span), || format!("{name}: use 1ms to a year"))?;
        }
        require(stream.topics_per_socket > 0, || "stream.topics_per_socket: use 1 or more".into())?;
        require(stream.messages.iter().all(|limit| limit.max > 1 && SPANS.contains(&limit.per)), || {
            "stream.messages: use a `max` of 2 or more, since one is kept for pongs, and a `per` of 1ms to a year".into()
        })?;
        for (name, limit) in &self.limits {
            require((1..=1_000_000_000).contains(&limit.max) && SPANS.contains(&limit.per), || {
                format!("limits.{name}: use a `max` of 1 to 1000000000, and a `per` of 1ms to a year")
            })?;
        }
        for (environment, own) in &self.environments {
            let is_socket =
                |url: &String| url.is_empty() || url.starts_with("ws://") || url.starts_with("wss://");
            require(is_socket(&own.stream) && is_socket(&own.private), || {
                format!("environments.{environment}: a socket's address begins with ws:// or wss://")
            })?;
            for name in own.limits.keys().filter(|name| *name != "others") {
                require(self.limits.contains_key(name), || {
                    format!("environments.{environment}.limits: there is no limit {name:?}")
                })?;
            }
        }
        require(!self.unknown_call.is_empty() || !self.every_call.is_empty(), || {
            "unknown_call: missing; say what an unlisted call costs, such as { requests = 1 }".into()
        })?;
        for endpoint in &self.endpoints {
            let route = &endpoint.route;
            let plain = route
                .split_once(' ')
                .is_some_and(|(method, path)| METHODS.contains(&method) && path.starts_with('/'));
            require(plain, || {
                format!("endpoints: {route:?} is no route; write one like \"GET /v1/ticker\"")
            })?;
            let costs = endpoint.when.iter().map(|condition| &condition.cost).chain([&endpoint.cost]);
            costs.into_iter().try_for_each(|cost| self.check_cost(route, cost))?;
        }
        self.check_cost("unknown_call", &self.unknown_call)?;
        self.check_cost("every_call", &self.every_call)?;
        self.check_cost("stream.dial", &stream.dial)?;
        self.check_cost("stream.private_dial", &stream.private_dial)?;
        self.tokens
            .socket
            .iter()
            .chain([&self.tokens.calls])
            .try_for_each(|token| self.check_cost("tokens", &token.cost))
    }

    fn check_cost(&self, place: &str, cost: &Cost) -> Result<(), String> {
        cost.iter().try_for_each(|(unit, amount)| {
            let counted =
                self.limits.iter().any(|(name, limit)| limit.counts.as_ref().unwrap_or(name) == unit);
            require(counted, || format!("{place}: no limit counts {unit:?}; add one under `limits`"))?;
            require(*amount <= 1_000_000_000, || format!("{place}: the cost in {unit:?} is above any limit"))
        })
    }
}
