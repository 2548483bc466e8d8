//! Upbit's sockets, both as bots see them and as they are carried to the venue.
//!
//! A message does not say which format, depth or grouping it was asked for in. So each of these has sockets
//! of its own, and a bot gets the very bytes that Upbit sent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use actix_web::web::Bytes;
use jiff::Timestamp;
use moorline_actors::hub::KeySetup;
use moorline_actors::relay::{Raw, Source, Wish};
use moorline_actors::venue::{Command, DecodeError, Decoded, Item, Protocol, Signal, Topic};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Cause;
use crate::gateway::front::{Conversation, Step};
use crate::venues::json::undecodable;

/// Types that Upbit is known to accept. Any other is kept apart, so that its refusal breaks nobody else's socket.
const PUBLIC: [&str; 12] = [
    "trade",
    "ticker",
    "orderbook",
    "candle.1s",
    "candle.1m",
    "candle.3m",
    "candle.5m",
    "candle.10m",
    "candle.15m",
    "candle.30m",
    "candle.60m",
    "candle.240m",
];
const PRIVATE: [&str; 2] = ["myOrder", "myAsset"];

/// An error's name and message.
type Fault = (&'static str, &'static str);

/// How the subscriptions of one socket are asked for.
#[derive(Debug, Clone, Default)]
struct Variant {
    short_keys: bool,
    /// Such as `.5`, after each code.
    depth: String,
    /// Such as `level`.
    options: Map<String, Value>,
    unknown_type: Option<String>,
}

/// One socket to Upbit. Its topics are `TYPE:CODE`, or `TYPE` alone.
struct Upstream {
    variant: Variant,
    headers: Vec<(&'static str, String)>,
    ticket: String,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "type", alias = "ty")]
    kind: Option<&'a str>,
    #[serde(alias = "cd")]
    code: Option<&'a str>,
    #[serde(alias = "st")]
    stream_type: Option<&'a str>,
    #[serde(alias = "sid")]
    sequential_id: Option<u64>,
    #[serde(alias = "tckt")]
    ticket: Option<&'a str>,
    error: Option<Cause>,
}

impl Upstream {
    fn boxed(variant: &Variant, headers: Vec<(&'static str, String)>) -> Box<dyn Protocol> {
        Box::new(Upstream { variant: variant.clone(), headers, ticket: format!("{}-", uuid::Uuid::new_v4()) })
    }
}

impl Protocol for Upstream {
    fn headers(&self) -> Vec<(&'static str, String)> {
        self.headers.clone()
    }

    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        let mut codes: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for topic in wanted {
            let mut parts = topic.symbol.splitn(2, ':');
            let listed = codes.entry(parts.next().unwrap_or_default()).or_default();
            listed.extend(parts.map(|code| format!("{code}{}", self.variant.depth)));
        }
        let types = codes.into_iter().map(|(kind, codes)| {
            let mut part = self.variant.options.clone();
            part.insert("type".into(), kind.into());
            part.extend((!codes.is_empty()).then(|| ("codes".into(), codes.into())));
            Value::Object(part)
        });
        let ticket = json!({ "ticket": format!("{}{id}", self.ticket) });
        let format = json!({ "format": if self.variant.short_keys { "SIMPLE" } else { "DEFAULT" } });
        let request: Value = [ticket.clone()].into_iter().chain(types).chain([format.clone()]).collect();
        Command {
            frames: vec![
                request.to_string(),
                json!([ticket, { "method": "LIST_SUBSCRIPTIONS" }, format]).to_string(),
            ],
            adds: wanted.difference(asked).copied().collect(),
            removes: asked.difference(wanted).copied().collect(),
            ..Command::default()
        }
    }

    fn frames_per_command(&self) -> usize {
        2
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let envelope: Envelope<'_> = serde_json::from_slice(message).map_err(undecodable)?;
        let Some(kind) = envelope.kind else {
            let acknowledged =
                envelope.ticket.and_then(|ticket| ticket.strip_prefix(&self.ticket)?.parse().ok());
            out.signals.extend(match envelope.error {
                Some(cause) => Some(cause.signal()),
                None => acknowledged.map(Signal::Ack),
            });
            return Ok(());
        };
        let by_code = envelope.code.and_then(|code| out.symbol(format!("{kind}:{code}").as_bytes()));
        let Some(topic) = by_code.or_else(|| out.symbol(kind.as_bytes())) else { return Ok(()) };
        let snapshot = envelope.stream_type == Some("SNAPSHOT");
        let message = Bytes::copy_from_slice(message);
        // Each request brings every topic's snapshot again, and whoever has had that message must not get it twice.
        let fingerprint = envelope.sequential_id.unwrap_or_else(|| Raw::fingerprint(as_snapshot(&message)));
        out.items.push(Item::Raw(Box::new(Raw { topic, message, fingerprint, snapshot, lost: false })));
        Ok(())
    }
}

/// Whether no message that matters can be missing between these two. Trades' ids do not show that, so a new
/// socket must begin with a trade that the old one has brought.
fn follows(last: &[u8], next: &[u8]) -> bool {
    let [last, next] =
        [last, next].map(|message| serde_json::from_slice::<Value>(message).unwrap_or_default());
    let is_same = |name: &str| last[name] == next[name];
    match next["type"].as_str().or(next["ty"].as_str()).unwrap_or_default() {
        "ticker" | "orderbook" => true,
        kind => kind.starts_with("candle.") && is_same("candle_date_time_utc") && is_same("cdttmu"),
    }
}

fn as_snapshot(message: &Bytes) -> String {
    String::from_utf8_lossy(message).replacen("\"REALTIME\"", "\"SNAPSHOT\"", 1)
}

/// Whose private socket it is.
pub(super) enum Account {
    Listed(Arc<KeySetup>),
    /// A source that is this bot's alone, and the header with which it is dialled.
    Guest(Source, String),
}

impl Account {
    pub fn guest(access_key: &str, authorization: &str) -> Account {
        Account::Guest(Source::of_guest(access_key, None), authorization.to_owned())
    }
}

/// One topic as a bot has asked for it.
struct Subscription {
    kind: String,
    /// For a private type, the codes to keep; none means all. For a public one, its one code.
    codes: Vec<String>,
    snapshot: bool,
    realtime: bool,
}

pub(super) struct UpbitSocket {
    account: Option<Account>,
    subscriptions: BTreeMap<String, Subscription>,
    as_list: bool,
    says_status: bool,
}

impl UpbitSocket {
    pub fn new(account: Option<Account>) -> UpbitSocket {
        UpbitSocket { account, subscriptions: BTreeMap::new(), as_list: false, says_status: false }
    }

    fn source(&self, variant: Variant) -> Source {
        let description = json!([variant.short_keys, variant.depth, variant.options, variant.unknown_type]);
        let source = match &self.account {
            None => {
                let speaker = Arc::new(move |_| Ok(Upstream::boxed(&variant, Vec::new())));
                Source { name: "bots".into(), key: None, speaker: Some(speaker) }
            }
            Some(Account::Listed(key)) => {
                Source::of_key(key.clone(), move |ours| Upstream::boxed(&variant, ours.headers()))
            }
            Some(Account::Guest(source, header)) => {
                let headers = vec![("authorization", header.clone())];
                Source {
                    speaker: Some(Arc::new(move |_| Ok(Upstream::boxed(&variant, headers.clone())))),
                    ..source.clone()
                }
            }
        };
        Source { name: format!("{} {description}", source.name), ..source }
    }

    fn wishes(
        &self,
        part: &Map<String, Value>,
        short_keys: bool,
    ) -> Result<Vec<(Wish, Subscription)>, Fault> {
        let mut options = part.clone();
        let mut take =
            |names: &[&str]| names.iter().filter_map(|name| options.remove(*name)).last().unwrap_or_default();
        let snapshot = take(&["is_only_realtime", "isOnlyRealtime"]) != true;
        let realtime = take(&["is_only_snapshot", "isOnlySnapshot"]) != true;
        let kind = take(&["type"]).as_str().filter(|kind| !kind.contains(':')).map(str::to_owned);
        let kind = kind.ok_or(("INVALID_PARAM", "The type is not valid."))?;
        let codes: Option<Vec<String>> = serde_json::from_value(take(&["codes"]))
            .map_err(|_| ("WRONG_FORMAT", "The codes must be a list of texts."))?;
        let (codes, private) = (codes.unwrap_or_default(), self.account.is_some());
        options.retain(|name, value| name != "level" || *value != 0);
        let known = if private { &PRIVATE[..] } else { &PUBLIC[..] };
        let unknown_type = Some(kind.clone()).filter(|kind| !known.contains(&kind.as_str()));
        let variant = Variant { short_keys, options, unknown_type, ..Variant::default() };
        let wish = |topic, variant| Wish {
            source: self.source(variant),
            topic,
            private,
            snapshots: !private,
            follows: (!private).then_some(follows),
        };
        let subscription = |codes| Subscription { kind: kind.clone(), codes, snapshot, realtime };
        if private {
            return Ok(vec![(wish(kind.clone(), variant), subscription(codes))]);
        }
        if PRIVATE.contains(&kind.as_str()) {
            return Err(("INVALID_AUTH", "Use the private socket."));
        }
        if codes.is_empty() {
            return Err(("NO_CODES", "The codes are missing."));
        }
        let each = |code: &String| {
            let (code, depth) =
                code.split_at(code.find('.').filter(|_| kind == "orderbook").unwrap_or(code.len()));
            let variant =
                Variant { depth: if depth == ".30" { "" } else { depth }.into(), ..variant.clone() };
            (wish(format!("{kind}:{code}"), variant), subscription(vec![code.to_owned()]))
        };
        Ok(codes.iter().map(each).collect())
    }

    fn listing(&self, ticket: &str, short_keys: bool) -> Value {
        let key = |long, short| if short_keys { short } else { long };
        let mut kinds: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
        self.subscriptions
            .values()
            .for_each(|known| kinds.entry(&known.kind).or_default().extend(&known.codes));
        let rows = kinds.into_iter().map(|(kind, codes)| match codes.as_slice() {
            [] => json!({ key("type", "ty"): kind }),
            _ => json!({ key("type", "ty"): kind, key("codes", "cds"): codes }),
        });
        json!({ key("method", "mthd"): "LIST_SUBSCRIPTIONS", key("result", "rslt"): Value::from_iter(rows), key("ticket", "tckt"): ticket })
    }

    fn request(&mut self, text: &str) -> Result<Vec<Step>, Fault> {
        let parts: Vec<Map<String, Value>> =
            serde_json::from_str(text).map_err(|_| ("WRONG_FORMAT", "Send a JSON array of objects."))?;
        let member = |name| parts.iter().find_map(|part| part.get(name)?.as_str());
        let ticket = member("ticket").ok_or(("NO_TICKET", "The ticket is missing."))?;
        let format = member("format").unwrap_or("DEFAULT");
        if !["DEFAULT", "SIMPLE", "JSON_LIST", "SIMPLE_LIST"].contains(&format) {
            return Err(("INVALID_PARAM", "The format is not known."));
        }
        let short_keys = format.starts_with("SIMPLE");
        match (member("method"), member("type")) {
            (Some("LIST_SUBSCRIPTIONS"), _) => {
                return Ok(vec![Step::Say(self.listing(ticket, short_keys).to_string())]);
            }
            (Some(_), _) => return Err(("INVALID_PARAM", "The method is not known.")),
            (None, None) => return Err(("NO_TYPE", "The type is missing.")),
            (None, Some(_)) => {}
        }
        let (mut wishes, mut wanted) = (Vec::new(), BTreeMap::<String, Subscription>::new());
        for part in parts.iter().filter(|part| part.contains_key("type")) {
            for (wish, subscription) in self.wishes(part, short_keys)? {
                let label = format!("{} {}", wish.topic, wish.source.name);
                match wanted.get_mut(&label) {
                    Some(known) if known.codes.is_empty() || subscription.codes.is_empty() => {
                        known.codes.clear()
                    }
                    Some(known) if wish.private => known.codes.extend(subscription.codes),
                    Some(_) => {}
                    None => {
                        wishes.push(Step::Join(label.clone(), wish));
                        wanted.insert(label, subscription);
                    }
                }
            }
        }
        self.as_list = format.ends_with("LIST");
        let before = std::mem::replace(&mut self.subscriptions, wanted).into_keys();
        Ok(before
            .filter(|label| !self.subscriptions.contains_key(label))
            .map(Step::Leave)
            .chain(wishes)
            .collect())
    }
}

const STATUS: &str = r#"{"status":"UP"}"#;

impl Conversation for UpbitSocket {
    fn hear(&mut self, text: &str, _: Timestamp) -> Vec<Step> {
        if text == "PING" {
            let is_first = !std::mem::replace(&mut self.says_status, true);
            return Vec::from_iter(is_first.then(|| Step::Say(STATUS.into())));
        }
        let complaint =
            |(name, message)| json!({ "error": { "name": name, "message": message } }).to_string();
        self.request(text)
            .unwrap_or_else(|fault: Fault| vec![Step::Refuse { answer: complaint(fault), why: fault.1 }])
    }

    fn pass(&mut self, label: &str, message: Bytes, snapshot: bool) -> Option<Bytes> {
        let wanted = self
            .subscriptions
            .get(label)
            .filter(|wanted| if snapshot { wanted.snapshot } else { wanted.realtime })?;
        if self.account.is_some() && !wanted.codes.is_empty() {
            let code = serde_json::from_slice::<Envelope<'_>>(&message).ok()?.code;
            code.is_none_or(|code| wanted.codes.iter().any(|wanted| wanted == code)).then_some(())?;
        }
        let message = if snapshot { as_snapshot(&message).into() } else { message };
        Some(if self.as_list { [b"[", &*message, b"]"].concat().into() } else { message })
    }

    fn heartbeat(&mut self, _: Timestamp) -> Option<String> {
        self.says_status.then(|| STATUS.into())
    }

    fn is_binary(&self) -> bool {
        true
    }
}
