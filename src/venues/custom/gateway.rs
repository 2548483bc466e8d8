//! A venue that its profile alone describes, as bots see it. Its calls go as they came, and it has no socket here.

use std::any::Any;
use std::sync::Arc;

use jiff::Timestamp;
use moorline_actors::hub::{KeySetup, VenueSetup};
use moorline_actors::venue::{Action, intern};
use serde_json::json;

use super::HeaderKey;
use crate::gateway::GatewaySettings;
use crate::gateway::front::{Claim, Conversation, Front, Incoming, Proof, Reply, Snag, find_key};

pub(in crate::venues) struct CustomFront {
    setup: Arc<VenueSetup>,
    /// The headers that may carry a key come first.
    headers: Vec<&'static str>,
    key_headers: usize,
}

impl CustomFront {
    pub fn boxed(setup: Arc<VenueSetup>, _: &GatewaySettings) -> Box<dyn Front> {
        let name = |name: &String| intern(&name.to_ascii_lowercase());
        let declared = setup.profile.protocol.get("headers").and_then(|headers| headers.as_object());
        let mut headers: Vec<_> = declared
            .into_iter()
            .flat_map(|headers| headers.keys())
            .map(name)
            .chain(["authorization"])
            .collect();
        let key_headers = headers.len();
        headers.extend(setup.profile.operation_header.iter().map(name).chain(["content-type"]));
        Box::new(CustomFront { setup, headers, key_headers })
    }
}

impl Front for CustomFront {
    fn headers(&self) -> &[&'static str] {
        &self.headers
    }

    fn read(&self, call: &Incoming, _: Timestamp) -> Result<Claim, Reply> {
        if self.setup.addresses.rest.is_empty() {
            return Err(self
                .refuse(Snag::Invalid, "this venue is served by permits alone; POST to /moorline/permits"));
        }
        let shown: Vec<_> =
            self.headers[..self.key_headers].iter().filter_map(|name| call.header(name)).collect();
        let is_shown = |key: &HeaderKey| {
            key.secrets.iter().any(|secret| shown.iter().any(|value| value.contains(secret)))
        };
        // A key that a kind of the user's own has made cannot be told from a stranger's.
        let is_opaque = |key: &Arc<KeySetup>| {
            key.signer.as_deref().is_some_and(|signer| !(signer as &dyn Any).is::<HeaderKey>())
        };
        let has_opaque_key = self.setup.keys.iter().any(is_opaque);
        // The last of the headers is `authorization`, where a token may stand in for a listed key.
        let names_key = self.headers[..self.key_headers - 1].iter().any(|name| call.header(name).is_some());
        let may_be_listed = has_opaque_key || !(names_key || self.setup.keys.is_empty());
        // Nothing is added to the call, so the venue judges it. The key only says whose permissions apply.
        let proof = match (find_key(&self.setup, is_shown), shown.first()) {
            (Some((key, _)), _) => Proof::Verified(key),
            (None, Some(value)) if may_be_listed => Proof::Untraced((*value).to_owned()),
            (None, Some(value)) => Proof::Foreign((*value).to_owned()),
            (None, None) => Proof::None,
        };
        let operation = self.setup.profile.operation_header.iter();
        let operation = operation.filter_map(|name| Some((name, call.header(&name.to_ascii_lowercase())?)));
        let request =
            operation.fold(call.request(call.params()), |request, (name, value)| request.header(name, value));
        if has_opaque_key
            && !matches!(self.setup.profile.price(&request).action, Action::Read | Action::Cancel)
        {
            let why = "this kind of venue's keys cannot be recognised here, so a write needs a permit; POST to /moorline/permits";
            return Err(self.refuse(Snag::NotSent, why));
        }
        Ok(Claim::timeless(request, proof))
    }

    fn word(&self, snag: Snag, message: &str) -> Reply {
        let throttle =
            self.setup.profile.protocol.get("throttle_statuses").and_then(|statuses| statuses[0].as_u64());
        let status = match snag {
            Snag::Throttled(_) => throttle.and_then(|status| status.try_into().ok()).unwrap_or(429),
            Snag::NotSent | Snag::Invalid => 400,
            Snag::Unproven => 401,
            Snag::Unreachable => 503,
            Snag::Unknown => 504,
        };
        Reply::json(status, json!({ "error": message }))
    }

    fn converse(&self, _: &Incoming) -> Result<Box<dyn Conversation>, Reply> {
        Err(self.refuse(Snag::Invalid, "the gateway serves no socket for this kind of venue"))
    }
}
