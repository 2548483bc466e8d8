//! Permits over HTTP, for a bot that makes the call itself: ask, wait, report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use moorline_actors::hub::KeySetup;
use moorline_actors::relay::{Forward, Passage};
use moorline_actors::venue::Action;
use moorline_actors::{CallError, NotSent, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Gate;
use super::calls::come_back_in;
use super::front::{Incoming, Reply};
use super::names::Badge;

const PATH: &str = "/moorline/permits";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ask {
    method: String,
    path: String,
    #[serde(default)]
    params: serde_json::Map<String, Value>,
    /// For a venue that names its operations in a header.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    credential: Option<String>,
    wait_ms: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Report {
    status: u16,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: String,
}

fn error(status: u16, why: impl std::fmt::Display) -> Reply {
    Reply::json(status, json!({ "error": why.to_string() }))
}

/// Refuses a permit before it is queued, in a way that shows as a problem.
fn turn_down(status: u16, why: &str) -> Reply {
    Reply { unsent: Some(Box::new(NotSent::Invalid(why.to_owned()))), ..error(status, why) }
}

impl Gate {
    pub(super) async fn permits(self: &Arc<Self>, passage: &Passage, badge: Badge, call: Incoming) -> Reply {
        let id = call.path.strip_prefix(PATH).and_then(|rest| rest.strip_prefix('/'));
        let result = match (call.method.as_str(), id) {
            ("POST", None) if call.path == PATH => self.grant(passage, badge, &call.body).await,
            ("POST", Some(id)) => self.close(id, Some(&call.body)),
            ("DELETE", Some(id)) => self.close(id, None),
            _ => Err(error(404, format_args!("POST to {PATH} to ask for a permit"))),
        };
        result.unwrap_or_else(|reply| reply)
    }

    /// A permit lends no key. The credential only says whose account, permissions and caps apply.
    fn credential(&self, name: Option<&str>) -> Result<Arc<KeySetup>, Reply> {
        let keys = &self.relay.setup().keys;
        let named = keys.iter().find(|key| key.name.eq_ignore_ascii_case(name.unwrap_or("main")));
        match (named, name, keys.as_slice()) {
            (Some(key), ..) | (None, None, [key]) => Ok(key.clone()),
            (None, None, []) => Ok(Arc::new(KeySetup::guest(""))),
            _ => Err(turn_down(400, "give `credential` as the name of one of this venue's credentials")),
        }
    }

    async fn grant(self: &Arc<Self>, passage: &Passage, badge: Badge, body: &str) -> Result<Reply, Reply> {
        // serde's message may quote a secret of the bot's, so only the bot is told it.
        let ask: Ask = serde_json::from_str(body).map_err(|problem| Reply {
            body: error(400, problem).body,
            ..turn_down(400, "a request for a permit is malformed")
        })?;
        let method = ask.method.to_ascii_uppercase();
        if !super::http::METHODS.contains(&method.as_str()) {
            return Err(turn_down(400, "`method` must be GET, POST, PUT or DELETE"));
        }
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let call = Incoming { method, path: ask.path, ..Incoming::default() };
        let request = call.request(ask.params.into_iter().map(|(name, value)| (name, text(value))));
        let request = ask.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let profile = &self.relay.setup().profile;
        let price = profile.price(&request);
        self.takes(price.action).map_err(|(_, why)| turn_down(503, why))?;
        // A public read shows no key, so `other_keys` has no say in it.
        let is_public = price.action == Action::Read && !price.signed;
        let key =
            Some(self.credential(ask.credential.as_deref())?).filter(|key| !(is_public && key.is_guest()));
        let longest = self.wait_for(price.action);
        let request = request.deadline(ask.wait_ms.map_or(longest, Duration::from_millis).min(longest));
        let forward = Forward { caller: self.names.of(&badge, None), key, request };
        let permit = passage.permit(forward).await.map_err(|cause| refuse(&cause))?;

        // The limiter bounds how many are out at once, and counts one that is dropped as a lost reply.
        let (id, lifetime) = (uuid::Uuid::new_v4().to_string(), 2 * profile.timeout);
        self.permits.lock().insert(id.clone(), permit);
        let reply = Reply::json(200, json!({ "permit": id, "expires_in_ms": lifetime.as_millis() }));
        let gate = self.clone();
        actix_rt::spawn(async move {
            tokio::time::sleep(lifetime).await;
            gate.permits.lock().remove(&id);
        });
        Ok(reply)
    }

    fn close(&self, id: &str, report: Option<&str>) -> Result<Reply, Reply> {
        let report =
            report.map(serde_json::from_str::<Report>).transpose().map_err(|problem| error(400, problem))?;
        let permit = self.permits.lock().remove(id);
        let permit =
            permit.ok_or_else(|| error(404, "there is no such permit; it has expired or been reported"))?;
        match report {
            Some(Report { status, headers, body }) => {
                let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                permit.report(Response::new(status, headers, body));
            }
            None => permit.give_back(),
        }
        Ok(Reply::json(200, json!({})))
    }
}

fn refuse(cause: &CallError) -> Reply {
    match (come_back_in(cause), cause) {
        (Some(wait), _) => error(429, cause).header("retry-after", super::front::whole_seconds(wait)),
        (_, CallError::NotSent(NotSent::Forbidden(_) | NotSent::Halted | NotSent::OverCap(_))) => {
            error(403, cause)
        }
        (_, CallError::NotSent(NotSent::Invalid(_) | NotSent::NeverFits { .. })) => error(400, cause),
        _ => error(503, cause),
    }
}
