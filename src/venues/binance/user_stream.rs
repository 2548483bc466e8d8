//! The account's events, over the WebSocket API with a signed subscription.

use std::collections::BTreeSet;

use moorline_actors::venue::{
    Command, DecodeError, Decoded, Execution, Item, Protocol, Report, Signal, Topic, intern,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Failure;
use super::orders::{given, side, state};
use crate::venues::json::{Exact, millis, need, undecodable};

pub(super) struct UserStream {
    /// The signed parameters of the subscription.
    pub params: serde_json::Value,
}

/// `{"id":1,"status":200,"result":{"subscriptionId":0}}` or `{"subscriptionId":0,"event":{"e":"executionReport",…}}`
#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<u64>,
    #[serde(default)]
    status: u16,
    error: Option<Failure>,
    #[serde(borrow)]
    event: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Kind {
    e: String,
}

#[derive(Deserialize)]
struct ExecutionReport {
    #[serde(rename = "s")]
    symbol: String,
    #[serde(rename = "i")]
    order_id: u64,
    #[serde(rename = "c")]
    client_id: String,
    /// On a cancel this is the order's id, and `c` is the cancel's.
    #[serde(rename = "C")]
    original_client_id: Option<String>,
    #[serde(rename = "S")]
    side: String,
    #[serde(rename = "q")]
    size: Exact,
    #[serde(rename = "p")]
    price: Exact,
    #[serde(rename = "x")]
    happened: String,
    #[serde(rename = "X")]
    status: String,
    #[serde(rename = "z")]
    filled: Exact,
    #[serde(rename = "t")]
    trade_id: i64,
    #[serde(rename = "l")]
    fill_size: Exact,
    #[serde(rename = "L")]
    fill_price: Exact,
    #[serde(rename = "n")]
    fee: Option<Exact>,
    #[serde(rename = "N")]
    fee_asset: Option<String>,
    #[serde(rename = "T")]
    time: u64,
}

impl Protocol for UserStream {
    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, _: &BTreeSet<Topic>) -> Command {
        let frame = serde_json::json!({ "id": id, "method": "userDataStream.subscribe.signature", "params": self.params });
        Command {
            frames: vec![frame.to_string()],
            adds: wanted.iter().copied().collect(),
            removes: Vec::new(),
            ..Command::default()
        }
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let envelope: Envelope<'_> = serde_json::from_slice(message).map_err(undecodable)?;
        let Some(event) = envelope.event else {
            out.signals.extend(match envelope.error {
                Some(Failure { code, msg }) if matches!(envelope.status, 418 | 429) => {
                    Some(Signal::Throttled(
                        envelope.status,
                        serde_json::json!({ "code": code, "msg": msg }).to_string(),
                    ))
                }
                Some(Failure { code: -1021, .. }) => Some(Signal::ClockSkew),
                Some(Failure { code: code @ (-1002 | -1022 | -2014 | -2015), msg }) => {
                    Some(Signal::BadCredential(format!("{code} {msg}")))
                }
                Some(Failure { code, msg }) => Some(Signal::Error(format!("{code} {msg}"))),
                None => envelope.id.map(Signal::Ack),
            });
            return Ok(());
        };
        match serde_json::from_str::<Kind>(event.get()).map_err(undecodable)?.e.as_str() {
            "executionReport" => {
                let report: ExecutionReport = serde_json::from_str(event.get()).map_err(undecodable)?;
                out.items.push(Item::Report(Box::new(report.into_report()?)));
            }
            kind @ ("eventStreamTerminated" | "serverShutdown") => {
                out.signals.push(Signal::Error(kind.into()))
            }
            _ => {}
        }
        Ok(())
    }
}

impl ExecutionReport {
    fn into_report(self) -> Result<Report, DecodeError> {
        let fill = Execution {
            id: self.trade_id.to_string(),
            price: self.fill_price.0.normalize(),
            size: self.fill_size.0.normalize(),
            fee: self.fee.map(|fee| fee.0.normalize()).zip(self.fee_asset),
            time: need(millis(self.time), "T")?,
        };
        Ok(Report {
            symbol: intern(&self.symbol),
            id: self.order_id.to_string(),
            client_id: self.original_client_id.filter(|id| !id.is_empty()).or(Some(self.client_id)),
            side: side(&self.side),
            size: given(self.size),
            price: given(self.price),
            state: state(&self.status),
            filled: self.filled.0.normalize(),
            fills: if self.happened == "TRADE" { vec![fill] } else { Vec::new() },
            refusal: None,
        })
    }
}
