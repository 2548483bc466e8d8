//! What a venue implements to be served by the gateway: its side of each conversation.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use actix_http::header::HeaderMap;
use actix_web::web::Bytes;
use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::NotSent;
use moorline_actors::Request;
use moorline_actors::hub::{KeySetup, VenueSetup};
use moorline_actors::relay::{Answer, Passage, Wish};
use moorline_actors::venue::{Key, Wire};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use url::form_urlencoded;

/// A venue as bots see it.
#[async_trait(?Send)]
pub(crate) trait Front: Send + Sync {
    /// The headers that the venue reads, in lower case. No other is forwarded.
    fn headers(&self) -> &[&'static str];

    /// Takes the body off a call that must have none. Binance's firewall, for one, answers 403 to a `GET` with a body.
    fn remove_body(&self, call: &mut Incoming) -> Result<(), Reply> {
        if call.method == "GET" {
            call.move_body_to_query();
        }
        Ok(())
    }

    /// Does whatever needs the venue before a call can be read, and answers a call that is about a token.
    async fn attend(&self, _call: &Incoming, _passage: &Passage) -> Option<Reply> {
        None
    }

    /// The same, before a message on a socket is heard.
    async fn attend_socket(&self, _passage: &Passage) {}

    /// Says what a call asks for and who asks, or answers it. `now` is the venue's time.
    fn read(&self, call: &Incoming, now: Timestamp) -> Result<Claim, Reply>;

    /// The gateway's own answer, in the venue's format.
    fn word(&self, snag: Snag, message: &str) -> Reply;

    /// Begins the conversation on a new socket, or refuses the handshake.
    fn converse(&self, call: &Incoming) -> Result<Box<dyn Conversation>, Reply>;

    fn refuse(&self, snag: Snag, why: impl Display) -> Reply
    where
        Self: Sized,
    {
        refusal(self, snag, why)
    }
}

/// An answer of the gateway's own, marked as such.
pub(crate) fn refusal(front: &dyn Front, snag: Snag, why: impl Display) -> Reply {
    let unsent = match snag {
        Snag::Unknown => None,
        Snag::Throttled(retry_in) => Some(NotSent::Deadline { retry_in }),
        Snag::Unreachable => Some(NotSent::Unreachable(why.to_string())),
        Snag::Unproven => Some(NotSent::Forbidden(why.to_string())),
        _ => Some(NotSent::Invalid(why.to_string())),
    };
    let reply = Reply { unsent: unsent.map(Box::new), ..front.word(snag, &format!("Moorline: {why}")) };
    let reply = reply.header("x-moorline", if snag == Snag::Unknown { "unknown" } else { "not-sent" });
    match snag {
        Snag::Throttled(wait) => reply.header("retry-after", whole_seconds(wait)),
        _ => reply,
    }
}

/// A wait as `Retry-After` states it.
pub(super) fn whole_seconds(wait: Duration) -> u128 {
    wait.as_millis().div_ceil(1000).max(1)
}

/// Why the gateway answers a call by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Snag {
    /// There is no quota for this long. Clients may try again.
    Throttled(Duration),
    /// A write was not sent. The venue's usual clients must not take this as a reason to send it again.
    NotSent,
    /// The call is wrong in itself, or is not served.
    Invalid,
    /// A private call does not carry a valid signature or secret.
    Unproven,
    /// The venue cannot be reached, and nothing was sent.
    Unreachable,
    /// The venue may have acted on it.
    Unknown,
}

/// A bot's call, without the gateway's own path prefixes. It holds secrets, so it has no `Debug`.
#[derive(Default)]
pub(crate) struct Incoming {
    pub method: String,
    pub path: String,
    pub query: String,
    /// The first value of each of [`Front::headers`].
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Incoming {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    /// Drops the body. If there is no query, the body's parameters become the query, in their order.
    pub fn move_body_to_query(&mut self) {
        if self.query.is_empty() && self.body.contains(['=', ':']) {
            let mut query = Request::get("");
            for (name, value) in self.params() {
                let list = name.ends_with("[]").then(|| serde_json::from_str::<Vec<String>>(&value).ok());
                for item in list.flatten().unwrap_or_else(|| vec![value]) {
                    query = query.param(&name, item);
                }
            }
            self.query = query.query();
        }
        self.body.clear();
    }

    /// The parameters of the query and then of the body, be that JSON or a form. Repeats are kept.
    pub fn params(&self) -> Vec<(String, String)> {
        let form = |text: &str| form_urlencoded::parse(text.as_bytes()).into_owned().collect::<Vec<_>>();
        let body =
            if self.body.trim_start().starts_with('{') { members(&self.body) } else { form(&self.body) };
        form(&self.query).into_iter().chain(body).collect()
    }

    /// What the call is priced and checked as.
    pub fn request(&self, params: impl IntoIterator<Item = (String, String)>) -> Request {
        let request = match self.method.as_str() {
            "POST" => Request::post(&self.path),
            "PUT" => Request::put(&self.path),
            "DELETE" => Request::delete(&self.path),
            _ => Request::get(&self.path),
        };
        params.into_iter().fold(request, |request, (name, value)| request.param(&name, value))
    }

    pub fn wire(&self) -> Wire {
        Wire {
            query: self.query.clone(),
            headers: self.headers.clone(),
            body: self.body.clone(),
            ..Wire::default()
        }
    }
}

/// A JSON object's members in order, with numbers as they were written. Empty if it is no object.
pub(crate) fn members(json: &str) -> Vec<(String, String)> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, String)>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
                members.push((
                    name,
                    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned()),
                ));
            }
            Ok(members)
        }
    }
    serde_json::Deserializer::from_str(json).deserialize_map(Members).unwrap_or_default()
}

/// What a call asks for, and who asks.
pub(crate) struct Claim {
    pub request: Request,
    pub proof: Proof,
    /// When the venue would refuse the caller's own signature as too old.
    pub lapses: Option<Timestamp>,
    /// The refusal for a signature that is too old or too new, by our estimate of the venue's time.
    pub mistimed: Option<Reply>,
}

impl Claim {
    /// For a venue whose signatures carry no time.
    pub fn timeless(request: Request, proof: Proof) -> Claim {
        Claim { request, proof, lapses: None, mistimed: None }
    }
}

pub(crate) enum Proof {
    /// It names no key.
    None,
    /// It names this key, which is not in the file, so the venue is the judge.
    Foreign(String),
    /// It shows this token, which may be any key's, even one that the file does not let trade.
    Untraced(String),
    /// It names a key of the file and is not signed, as some market data calls do.
    Named(Arc<KeySetup>),
    /// It is signed with a key of the file, and must go as it came.
    Verified(Arc<KeySetup>),
    /// The same, but a read may be signed afresh.
    Renewable(Arc<KeySetup>),
    /// It shows a key's secret or token, and goes with that key's present token.
    LoggedIn(Arc<KeySetup>),
    /// It shows a key's secret, and also a token that is not from us. It can go with either token.
    OwnToken(Arc<KeySetup>),
}

/// The first key of the file that `picks`, with its signer as the venue's own type.
pub(crate) fn find_key<K: Key>(
    setup: &VenueSetup,
    picks: impl Fn(&K) -> bool,
) -> Option<(Arc<KeySetup>, &K)> {
    setup.keys.iter().find_map(|key| {
        let signer: &dyn Any = key.signer.as_deref()?;
        Some((key.clone(), signer.downcast_ref().filter(|signer| picks(signer))?))
    })
}

/// An answer to a bot.
#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Why the gateway refused the call, until telemetry has been told.
    pub unsent: Option<Box<NotSent>>,
}

impl Reply {
    pub fn json(status: u16, body: serde_json::Value) -> Reply {
        Reply { status, headers: HeaderMap::new(), body: body.to_string().into(), unsent: None }
            .header("content-type", "application/json;charset=UTF-8")
    }

    pub fn header(mut self, name: &str, value: impl Display) -> Reply {
        if let (Ok(name), Ok(value)) = (name.parse(), value.to_string().parse()) {
            self.headers.insert(name, value);
        }
        self
    }
}

impl From<Answer> for Reply {
    fn from(Answer { status, mut headers, body }: Answer) -> Reply {
        // These describe the venue's connection to us, and the body as it was before it was unpacked.
        const OURS: [&str; 8] = [
            "connection",
            "keep-alive",
            "transfer-encoding",
            "upgrade",
            "trailer",
            "alt-svc",
            "content-length",
            "content-encoding",
        ];
        headers.retain(|name, _| !OURS.contains(&name.as_str()));
        Reply { status, headers, body, unsent: None }
    }
}

/// The venue's side of one bot's socket.
pub(crate) trait Conversation: Send {
    /// What the handshake itself asked for.
    fn begin(&mut self) -> Vec<Step> {
        Vec::new()
    }

    /// Answers a message from the bot. `now` is the venue's time.
    fn hear(&mut self, text: &str, now: Timestamp) -> Vec<Step>;

    /// What the bot gets of a message on the subscription with this label, if anything.
    fn pass(&mut self, _label: &str, message: Bytes, _snapshot: bool) -> Option<Bytes> {
        Some(message)
    }

    /// The venue will not carry the subscription with this label, so it has ended.
    fn declined(&mut self, _label: &str) {}

    /// What the venue says unasked every ten seconds, if anything.
    fn heartbeat(&mut self, _now: Timestamp) -> Option<String> {
        None
    }

    /// Whether the venue sends binary frames.
    fn is_binary(&self) -> bool {
        false
    }
}

/// Makes the answer to a declined subscription from the reason, which is ready to be shown.
pub(crate) type Declined = Box<dyn FnOnce(&str) -> String + Send>;

/// Why a [`Step::Refuse`] refuses a request that cannot be read.
pub(crate) const MALFORMED: &str = "a request on its socket is malformed";

/// What a conversation wants done, in order.
pub(crate) enum Step {
    Join(String, Wish),
    Leave(String),
    /// Sends this once the venue has confirmed every subscription so far, so that an acknowledgement is true.
    Say(String),
    /// The same, for a venue that may decline the subscriptions since the last answer.
    Acknowledge {
        granted: String,
        declined: Declined,
    },
    /// Sends `answer` as [`Step::Say`] does, and shows `why` as a problem.
    Refuse {
        answer: String,
        why: &'static str,
    },
    /// Has the venue's clock read again.
    CheckClock,
    Close,
}
