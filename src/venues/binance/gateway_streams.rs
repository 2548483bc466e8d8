//! Binance's two sockets, both as bots see them and as they are carried to the venue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use actix_web::web::Bytes;
use jiff::Timestamp;
use moorline_actors::hub::VenueSetup;
use moorline_actors::relay::{Raw, Source, Speaker, Wish};
use moorline_actors::venue::{Command, DecodeError, Decoded, Item, Protocol, Signal, Topic};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::gateway::{Fault, check_time, known_key, verify};
use super::stream::MarketStream;
use super::user_stream::UserStream;
use crate::gateway::front::{Conversation, MALFORMED, Step, members};
use crate::venues::json::undecodable;

const USER_DATA: &str = "userData";

/// What either side sends on either socket.
#[derive(Default, Deserialize)]
struct Envelope<'a> {
    #[serde(default)]
    id: Value,
    #[serde(default)]
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    stream: Option<std::borrow::Cow<'a, str>>,
    #[serde(borrow, alias = "event")]
    data: Option<&'a RawValue>,
    #[serde(borrow, alias = "msg")]
    error: Option<&'a RawValue>,
}

/// The shared market socket.
struct Markets;

impl Protocol for Markets {
    fn path(&self) -> &'static str {
        "stream"
    }

    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        MarketStream.command(id, wanted, asked)
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let envelope: Envelope<'_> = serde_json::from_slice(message).map_err(undecodable)?;
        match envelope.stream.as_deref().zip(envelope.data) {
            Some(("!serverShutdown", _)) => out.signals.push(Signal::Shutdown),
            Some((name, data)) => {
                let raw = out.symbol(name.as_bytes()).map(|topic| Raw::news(topic, data.get().as_bytes()));
                out.items.extend(raw.map(|raw| Item::Raw(Box::new(raw))));
            }
            // One bot's bad name must not cost the others their socket.
            None => out.signals.extend(envelope.id.as_u64().map(|id| match envelope.error {
                Some(error) => Signal::Declined(id, error.get().to_owned()),
                None => Signal::Ack(id),
            })),
        }
        Ok(())
    }
}

pub(super) struct MarketSocket {
    combined: bool,
    streams: BTreeSet<String>,
    first: Vec<String>,
}

/// Whether no market message can be missing between these two.
fn follows(last: &[u8], next: &[u8]) -> bool {
    let [last, next] =
        [last, next].map(|message| serde_json::from_slice::<Value>(message).unwrap_or_default());
    let is_next =
        |last: &Value, next: &Value| last.as_u64().and_then(|last| last.checked_add(1)) == next.as_u64();
    match next["e"].as_str() {
        Some("trade" | "blockTrade") => is_next(&last["t"], &next["t"]),
        Some("aggTrade") => is_next(&last["a"], &next["a"]),
        Some("depthUpdate") => is_next(&last["u"], &next["U"]),
        Some("kline") => {
            let [last, next] = [&last["k"], &next["k"]];
            last["t"] == next["t"] || (last["x"] == true && is_next(&last["T"], &next["t"]))
        }
        // The other streams state the present, so each message replaces all before it.
        _ => true,
    }
}

fn is_stream(name: &str) -> bool {
    let allowed = |c: char| c.is_alphanumeric() || "@!_+-:.".contains(c);
    name.contains(['@', '!']) && name.len() <= 100 && name.chars().all(allowed)
}

impl MarketSocket {
    /// `names` are those in the URL. ccxt puts a number there, which names nothing.
    pub fn new(names: &str, combined: bool) -> MarketSocket {
        let first = names.split('/').filter(|name| is_stream(name)).map(str::to_owned).collect();
        MarketSocket { combined, streams: BTreeSet::new(), first }
    }

    fn join(&mut self, names: Vec<String>) -> Vec<Step> {
        let source =
            Source { name: "bots".into(), key: None, speaker: Some(Arc::new(|_| Ok(Box::new(Markets)))) };
        let wish = |topic| Wish {
            source: source.clone(),
            topic,
            private: false,
            snapshots: false,
            follows: Some(follows),
        };
        let new = names.into_iter().filter(|name| self.streams.insert(name.clone()));
        new.map(|name| Step::Join(name.clone(), wish(name))).collect()
    }
}

impl Conversation for MarketSocket {
    fn begin(&mut self) -> Vec<Step> {
        let first = std::mem::take(&mut self.first);
        self.join(first)
    }

    fn hear(&mut self, text: &str, _: Timestamp) -> Vec<Step> {
        let Ok(Envelope { id, method, params, .. }) = serde_json::from_str(text) else {
            let answer = json!({ "code": 3, "msg": "Invalid JSON" }).to_string();
            return vec![Step::Refuse { answer, why: MALFORMED }];
        };
        let params = params.map_or("[]", RawValue::get);
        let names = serde_json::from_str::<Vec<String>>(params)
            .ok()
            .filter(|names| names.iter().all(|name| is_stream(name)));
        let (mut steps, result) = match (method.as_str(), names, serde_json::from_str::<(&str, bool)>(params))
        {
            ("SUBSCRIBE", Some(names), _) => (self.join(names), Value::Null),
            ("UNSUBSCRIBE", Some(names), _) => (
                names.into_iter().filter(|name| self.streams.remove(name)).map(Step::Leave).collect(),
                Value::Null,
            ),
            ("LIST_SUBSCRIPTIONS", ..) => (Vec::new(), json!(self.streams)),
            ("GET_PROPERTY", ..) => (Vec::new(), self.combined.into()),
            ("SET_PROPERTY", _, Ok(("combined", combined))) => {
                self.combined = combined;
                (Vec::new(), Value::Null)
            }
            _ => {
                let answer =
                    json!({ "error": { "code": 2, "msg": "Invalid request" }, "id": id }).to_string();
                return vec![Step::Refuse { answer, why: MALFORMED }];
            }
        };
        steps.push(Step::Acknowledge {
            granted: json!({ "result": result, "id": id }).to_string(),
            declined: Box::new(move |why| {
                json!({ "error": { "code": 2, "msg": why }, "id": id }).to_string()
            }),
        });
        steps
    }

    fn declined(&mut self, label: &str) {
        self.streams.remove(label);
    }

    fn pass(&mut self, label: &str, message: Bytes, _: bool) -> Option<Bytes> {
        let wrapped =
            || [b"{\"stream\":\"", label.as_bytes(), b"\",\"data\":", &message, b"}"].concat().into();
        Some(if self.combined { wrapped() } else { message })
    }
}

/// An account's socket: the usual subscription, with its events left as they came.
struct Account(Box<dyn Protocol>);

impl Protocol for Account {
    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        Command { removes: asked.difference(wanted).copied().collect(), ..self.0.command(id, wanted, asked) }
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        #[derive(Deserialize)]
        struct Kind<'a> {
            e: &'a str,
        }
        let event = serde_json::from_slice::<Envelope<'_>>(message).map_err(undecodable)?.data;
        match event.map(|event| (event, serde_json::from_str(event.get()).map_or("", |Kind { e }| e))) {
            Some((_, "serverShutdown")) => out.signals.push(Signal::Shutdown),
            Some((_, "eventStreamTerminated")) | None => return self.0.decode(message, out),
            Some((event, _)) => {
                out.items.push(Item::Raw(Box::new(Raw::news(USER_DATA, event.get().as_bytes()))))
            }
        }
        Ok(())
    }
}

pub(super) struct UserSocket {
    setup: Arc<VenueSetup>,
    /// The API key of each subscription, by its id.
    subscriptions: BTreeMap<u64, String>,
    next: u64,
}

impl UserSocket {
    pub fn new(setup: Arc<VenueSetup>) -> UserSocket {
        UserSocket { setup, subscriptions: BTreeMap::new(), next: 0 }
    }

    fn subscribe(&mut self, params: &str, now: Timestamp) -> Result<(Vec<Step>, Value), Fault> {
        let (mut sorted, as_sent) =
            (members(params), serde_json::from_str::<Value>(params).unwrap_or_default());
        sorted.sort();
        let name = as_sent["apiKey"]
            .as_str()
            .ok_or((-1102, "Mandatory parameter 'apiKey' was not sent."))?
            .to_owned();
        let source = match known_key(&self.setup, &name) {
            Some((key, signer)) => {
                let signed = sorted.iter().filter(|(name, _)| name != "signature");
                let payload =
                    signed.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
                verify(signer, &payload, &sorted)?;
                check_time(&sorted, now)?;
                Source::of_key(key, |ours| Box::new(Account(ours)))
            }
            None => {
                let refusal =
                    (-2015, "Moorline: this key is not in the settings, and `bots.other_keys` is \"none\"");
                self.setup.admits_other_keys().map_err(|_| refusal)?;
                let speaker: Speaker = Arc::new(move |_| {
                    Ok(Box::new(Account(Box::new(UserStream { params: as_sent.clone() }))))
                });
                Source::of_guest(&name, Some(speaker))
            }
        };
        if self.subscriptions.values().any(|known| *known == name) {
            return Err((-2035, "User Data Stream subscription already active."));
        }
        let id = self.next;
        self.next += 1;
        self.subscriptions.insert(id, name);
        let wish = Wish { source, topic: USER_DATA.into(), private: true, snapshots: false, follows: None };
        Ok((vec![Step::Join(id.to_string(), wish)], json!({ "subscriptionId": id })))
    }

    fn unsubscribe(&mut self, params: &str, now: Timestamp) -> Result<(Vec<Step>, Value), Fault> {
        let only = serde_json::from_str::<Value>(params).unwrap_or_default()["subscriptionId"].as_u64();
        let mut steps = Vec::new();
        for (id, _) in self.subscriptions.extract_if(.., |id, _| only.is_none_or(|only| only == *id)) {
            let event = json!({ "e": "eventStreamTerminated", "E": now.as_millisecond() });
            steps.extend([
                Step::Leave(id.to_string()),
                Step::Say(json!({ "subscriptionId": id, "event": event }).to_string()),
            ]);
        }
        if steps.is_empty() {
            Err((-2036, "User Data Stream subscription not active."))
        } else {
            Ok((steps, json!({})))
        }
    }
}

impl Conversation for UserSocket {
    fn hear(&mut self, text: &str, now: Timestamp) -> Vec<Step> {
        let Envelope { id, method, params, .. } = serde_json::from_str(text).unwrap_or_default();
        let params = params.map_or("{}", RawValue::get);
        let outcome = match method.trim_start_matches("v3/") {
            "userDataStream.subscribe.signature" => self.subscribe(params, now),
            "userDataStream.unsubscribe" => self.unsubscribe(params, now),
            "session.subscriptions" => Ok((
                Vec::new(),
                self.subscriptions.keys().map(|id| json!({ "subscriptionId": id })).collect(),
            )),
            "ping" => Ok((Vec::new(), json!({}))),
            "time" => Ok((Vec::new(), json!({ "serverTime": now.as_millisecond() }))),
            "" => Err((-1135, "Invalid JSON Request")),
            _ => Err((
                -1020,
                "Moorline: this socket serves userDataStream.subscribe.signature; send other calls by REST",
            )),
        };
        match outcome {
            Ok((mut steps, result)) => {
                steps.push(Step::Say(json!({ "id": id, "status": 200, "result": result }).to_string()));
                steps
            }
            Err((code, why)) => {
                let answer =
                    json!({ "id": id, "status": 400, "error": { "code": code, "msg": why } }).to_string();
                let check = (code == -1021).then_some(Step::CheckClock);
                check.into_iter().chain([Step::Refuse { answer, why }]).collect()
            }
        }
    }

    fn pass(&mut self, label: &str, message: Bytes, _: bool) -> Option<Bytes> {
        Some([b"{\"subscriptionId\":", label.as_bytes(), b",\"event\":", &message, b"}"].concat().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_between_two_market_messages_is_seen() {
        let open = r#"{"e":"kline","k":{"t":0,"T":59999,"x":false}}"#;
        let closed = r#"{"e":"kline","k":{"t":0,"T":59999,"x":true}}"#;
        let later = r#"{"e":"kline","k":{"t":60000,"T":119999,"x":false}}"#;
        for (last, next, expected) in [
            (r#"{"e":"trade","t":7}"#, r#"{"e":"trade","t":8}"#, true),
            (r#"{"e":"trade","t":7}"#, r#"{"e":"trade","t":9}"#, false),
            (r#"{"e":"depthUpdate","U":1,"u":7}"#, r#"{"e":"depthUpdate","U":8,"u":12}"#, true),
            (r#"{"e":"depthUpdate","U":1,"u":7}"#, r#"{"e":"depthUpdate","U":9,"u":12}"#, false),
            (open, closed, true),
            (closed, later, true),
            (open, later, false),
            (r#"{"u":1,"b":"5"}"#, r#"{"u":90,"b":"6"}"#, true),
        ] {
            assert_eq!(follows(last.as_bytes(), next.as_bytes()), expected, "{last} then {next}");
        }
    }
}
