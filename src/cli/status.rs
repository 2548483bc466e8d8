//! `moorline status`: the running instance's picture, from its admin port.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::hub::{Courier, system_resolver};
use secrecy::ExposeSecret;

use super::output::say;
use super::{Failure, Outcome, SettingsFile};
use crate::access::{Access, TOKEN_HEADER};
use crate::status::{Incident, Limit, Status};
use crate::{FeedState, Settings};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const MOST_FEEDS: usize = 40;
const MOST_RECENT: usize = 10;

#[derive(clap::Args)]
pub(super) struct ShowStatus {
    /// Print what /status serves
    #[arg(long)]
    json: bool,
    /// The admin port, if not the one in the settings
    #[arg(long, value_name = "IP:PORT")]
    at: Option<SocketAddr>,
}

impl ShowStatus {
    pub(super) async fn run(self, file: &SettingsFile) -> Outcome {
        let (listen, access) = match self.at.is_some() && file.is_absent() {
            true => (None, Access::default()),
            false => Settings::admin_of(&file.path())?,
        };
        let off = || Failure::Other("the admin port is off; set `listen` in [admin], or pass --at".into());
        let mut address = self.at.or(listen).ok_or_else(off)?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let headers = access.token.iter().map(|token| (TOKEN_HEADER, token.expose_secret().to_owned()));
        let courier =
            Courier::new(ANSWER_WITHIN, &Default::default(), system_resolver()).map_err(Failure::Other)?;
        let reply = courier.get(&format!("http://{address}/status"), headers.collect()).await;
        let reply = reply.map_err(|cause| {
            Failure::Other(format!("nothing answers at {address} ({cause}); is Moorline running?"))
        })?;
        let text = String::from_utf8_lossy(reply.body());
        let status: Status = serde_json::from_str(&text).map_err(|_| {
            Failure::Other(format!(
                "{address} gave no status, but HTTP {}: {:.200}",
                reply.status(),
                plain(&text)
            ))
        })?;
        say(if self.json { text.into_owned() } else { picture(&status).join("\n") })?;
        let failed = status.problems.iter().any(|problem| problem.kind.is_failure());
        Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// A bot's or a venue's text must not steer the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn span(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0}ms", seconds.max(0.0) * 1000.0),
        _ => humantime::format_duration(Duration::from_secs(seconds.min(1e9) as u64)).to_string(),
    }
}

fn between(earlier: Timestamp, later: Timestamp) -> String {
    span(later.duration_since(earlier).as_secs_f64())
}

fn or_dash(value: Option<String>) -> String {
    value.unwrap_or_else(|| "-".into())
}

/// Aligned columns under a blank line, or nothing if there is no row.
fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        plain(cells.trim_end())
    };
    if rows.len() == 1 {
        Vec::new()
    } else {
        [String::new()].into_iter().chain(rows.iter().map(line)).collect()
    }
}

fn spenders(limit: &Limit) -> String {
    let ours =
        limit.spenders.iter().filter(|(_, spend)| spend.last_hour > 0 || spend.longest_wait_seconds > 0.0);
    let ours = ours.map(|(name, spend)| {
        let waits = spend.longest_wait_seconds >= 1.0;
        let wait = waits.then(|| format!(" (waited {})", span(spend.longest_wait_seconds)));
        format!("{name} {}/{}{}", spend.last_minute, spend.last_hour, wait.unwrap_or_default())
    });
    let others = [
        ("other processes", limit.other_processes),
        ("held for processes that ended", limit.ended_processes),
        ("outsiders", limit.outsiders),
    ];
    let others =
        others.into_iter().filter(|(_, used)| *used > 0).map(|(who, used)| format!("{who} {used} now"));
    Vec::from_iter(ours.chain(others)).join(", ")
}

fn limits(status: &Status) -> Vec<String> {
    let all = status.venues.iter().flat_map(|(venue, of)| {
        of.limits.iter().map(move |(name, limit)| (format!("{venue}/{name}"), limit))
    });
    let rows = all.filter(|(_, limit)| limit.permits + limit.used + limit.queued > 0).map(|(name, limit)| {
        let reading = or_dash(status.quotas.get(&name).map(|quota| quota.used.to_string()));
        let used = format!("{}/{}", limit.used, limit.max);
        let wait = format!("{}/{}", span(limit.mean_wait_seconds), span(limit.longest_wait_seconds));
        [name, used, limit.left.to_string(), reading, limit.queued.to_string(), wait, spenders(limit)]
    });
    table(
        ["LIMIT", "USED", "LEFT", "VENUE SAYS", "QUEUE", "WAIT MEAN/MAX", "SPENT IN THE LAST MINUTE/HOUR"],
        rows,
    )
}

fn modes(status: &Status) -> impl Iterator<Item = String> {
    status.venues.iter().map(|(venue, of)| match of.dry_run {
        true => format!("{venue}: DRY RUN, orders are only pretended"),
        false if of.read_only => format!("{venue}: read-only"),
        false => format!("{venue}: real orders"),
    })
}

fn caps(status: &Status) -> Vec<String> {
    let rows = status.venues.iter().flat_map(|(venue, of)| {
        of.caps.iter().map(move |cap| {
            let [max, used, left] = [cap.max, cap.used, cap.left]
                .map(|amount| format!("{amount} {}", cap.currency).trim_end().to_owned());
            [format!("{venue}/{} {}", cap.credential, cap.name), max, used, left]
        })
    });
    table(["CAP", "MAX", "USED", "LEFT"], rows)
}

fn refusals(status: &Status) -> Vec<String> {
    let mut rows = Vec::new();
    for (venue, of) in &status.venues {
        for (caller, reasons) in &of.refusals {
            for (reason, count) in reasons {
                rows.push([venue.clone(), caller.clone(), reason.clone(), count.to_string()]);
            }
        }
    }
    table(["REFUSED", "CALLER", "REASON", "SINCE THE START"], rows)
}

fn feeds(status: &Status) -> Vec<String> {
    let all = status.venues.iter().flat_map(|(venue, of)| of.feeds.iter().map(move |feed| (venue, feed)));
    let mut feeds: Vec<_> = all.collect();
    feeds.sort_by_key(|(_, feed)| matches!(feed.state, FeedState::Live | FeedState::Closed));
    let rows = feeds.iter().take(MOST_FEEDS).map(|(venue, feed)| {
        let name = format!("{venue} {} {}", feed.channel, feed.symbol);
        let [age, lag] = [feed.age_seconds, feed.lag_seconds].map(|seconds| or_dash(seconds.map(span)));
        [name, feed.state.to_string(), age, format!("{:.1}/s", feed.rate), lag, feed.gaps.to_string()]
    });
    let mut lines = table(["FEED", "STATE", "AGE", "RATE", "LAG", "GAPS"], rows);
    lines.extend((feeds.len() > MOST_FEEDS).then(|| format!("and {} more", feeds.len() - MOST_FEEDS)));
    lines
}

fn picture(status: &Status) -> Vec<String> {
    let ago = |time| format!("{} ago", between(time, status.time));
    let problem = |problem: &Incident| {
        let left = problem.until.map(|until| format!(", ends in {}", between(status.time, until)));
        format!("{problem}, since {}{}", ago(problem.since), left.unwrap_or_default())
    };
    let mut lines: Vec<_> = status.problems.iter().map(problem).collect();
    if lines.is_empty() {
        lines.push(format!("All is well. Up for {}.", between(status.started, status.time)));
    }
    lines.push(String::new());
    lines.extend(modes(status));
    lines.extend(limits(status));
    lines.extend(caps(status));
    lines.extend(refusals(status));
    lines.extend(feeds(status));
    let orders = status.venues.iter().flat_map(|(venue, of)| {
        of.unknown_orders.iter().map(move |order| {
            let what = format!("{venue} {} {}", order.side, order.symbol);
            [order.id.clone(), what, order.owner.clone(), ago(order.since), order.cause.clone()]
        })
    });
    lines.extend(table(["UNKNOWN ORDER", "WHAT", "OWNER", "SINCE", "CAUSE"], orders));
    let crashes = status.crashes.iter().map(|(actor, of)| {
        [actor.clone(), of.restarts.to_string(), ago(of.last_time), of.last_cause.clone()]
    });
    lines.extend(table(["ACTOR", "RESTARTS", "LAST", "CAUSE"], crashes));
    let disconnects = status.venues.iter().flat_map(|(venue, of)| {
        of.disconnects.by_cause.iter().map(|(cause, count)| [venue.clone(), cause.clone(), count.to_string()])
    });
    lines.extend(table(["DISCONNECTS", "CAUSE", "IN FOUR WEEKS"], disconnects));
    let recent = status.recent.iter().rev().take(MOST_RECENT).map(|over| [ago(over.since), over.to_string()]);
    lines.extend(table(["RECENT", ""], recent));
    lines
}
