//! The socket: a login, registrations, and records whose fields have numbers for names.

use moorline_actors::Side;
use moorline_actors::venue::{DecodeError, Signal};
use serde_json::{Value, json};

use super::Kiwoom;
use crate::venues::broker::{
    Day, Dialect, Feed, Fields, Heard, Ladder, Notice, Print, Seoul, Step, Ticket, Wording, bare, parts,
    side_from_code,
};
use crate::venues::json::{need, undecodable};

pub(in crate::venues) struct KiwoomWording {
    pub token: String,
}

fn trade(values: &Value, now: Seoul) -> Option<Print> {
    let side = if values.text("15").starts_with('-') { Side::Sell } else { Side::Buy };
    let day = Day::read(values, ["10", "16", "17", "18", "13"])?;
    Some(Print { day, size: values.figure("15")?, side, time: now.latest(values.text("20")) })
}

fn book(values: &Value, now: Seoul) -> Option<Ladder> {
    let level = |side, depth: usize| {
        let price = depth + if side == Side::Buy { 50 } else { 40 };
        [price, price + 20].map(|field| values.figure(&field.to_string()))
    };
    Ladder::new(level, Some(now.latest(values.text("21"))))
}

/// The inner `None` is a cancel that was only received, which changes nothing yet.
fn notice(values: &Value, now: Seoul) -> Option<Option<Notice>> {
    let (size, state, cancels) =
        (values.figure("900")?, values.text("913"), values.text("905").contains("취소"));
    let original = values.whole("904").filter(|original| *original > 0 && state != "체결");
    let step = match (state, original) {
        ("체결", _) => {
            let fill = values.figure("915").zip(values.figure("914"));
            fill.map_or(Step::Other, |(size, price)| Step::Filled {
                size,
                price,
                mark: values.text("909").into(),
            })
        }
        ("접수", None) if values.figure("902") == Some(size) => Step::Accepted,
        ("접수", Some(_)) if cancels => return Some(None),
        ("확인", Some(_)) if cancels => Step::Cancelled { size },
        ("거부", None) if !cancels => Step::Rejected,
        _ => Step::Other,
    };
    let ticket = Ticket::new(
        bare(values.text("9001")),
        side_from_code(values.text("907"))?,
        size,
        values.figure("901"),
    );
    Some(Some(Notice {
        number: original.or(values.whole("9203"))?,
        ticket,
        step,
        time: now.latest(values.text("908")),
    }))
}

impl Wording for KiwoomWording {
    const NUMBER_WIDTH: usize = Kiwoom::NUMBER_WIDTH;
    const BATCH: usize = 50;
    const NOTICE_SLOTS: usize = 0;
    const CAP_COUNTS_SYMBOLS: bool = true;

    fn login(&self) -> Option<String> {
        Some(json!({ "trnm": "LOGIN", "token": self.token }).to_string())
    }

    fn frames(&self, register: bool, feed: Feed, symbols: &[&str]) -> Vec<String> {
        let entry = |kind: &str, items: &[&str]| json!({ "item": items, "type": [kind] });
        let data = match feed {
            Feed::Trades => vec![entry("0B", symbols)],
            Feed::Book => vec![entry("0D", symbols)],
            Feed::Notices => vec![entry("00", symbols)],
            Feed::Raw => {
                symbols.iter().map(|name| parts(name)).map(|(kind, item)| entry(kind, &[item])).collect()
            }
        };
        let frame = match register {
            true => json!({ "trnm": "REG", "grp_no": "1", "refresh": "1", "data": data }),
            false => json!({ "trnm": "REMOVE", "grp_no": "1", "data": data }),
        };
        vec![frame.to_string()]
    }

    fn read(
        &mut self,
        message: &[u8],
        now: Seoul,
        hear: &mut dyn FnMut(Heard<'_>),
    ) -> Result<(), DecodeError> {
        let json = match message {
            b"PING" => json!({ "trnm": "PING" }),
            _ => serde_json::from_slice(message).map_err(undecodable)?,
        };
        let reason = || {
            format!("{} {}", json["return_code"], json.text("return_msg").replace(&self.token, "[hidden]"))
        };
        match (json.text("trnm"), json.whole("return_code")) {
            ("PING", _) => hear(Heard::Signal(Signal::Reply(String::from_utf8_lossy(message).into()))),
            ("LOGIN" | "REG" | "REMOVE", Some(0)) => hear(Heard::Ack),
            ("LOGIN", _) if reason().contains("CODE=8") => hear(Heard::Signal(Signal::BadToken)),
            ("LOGIN", _) => hear(Heard::Signal(Signal::Error(reason()))),
            ("REG" | "REMOVE", _) => hear(Heard::Declined(reason())),
            ("SYSTEM", _) if json.text("code") == "R10001" => hear(Heard::Signal(Signal::Evicted)),
            ("REAL", _) => {
                for entry in json.rows("data") {
                    let (symbol, values) = (entry.text("item").as_bytes(), &entry["values"]);
                    match entry.text("type") {
                        "0B" => hear(Heard::Trade(symbol, need(trade(values, now), "a trade's figures")?)),
                        "0D" => hear(Heard::Book(symbol, need(book(values, now), "a book's figures")?)),
                        "00" => need(notice(values, now), "a notice's figures")?
                            .into_iter()
                            .map(Heard::Notice)
                            .for_each(&mut *hear),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
