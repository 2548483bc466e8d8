//! The socket: a login, registrations, and records whose fields have numbers for names.

use moorline_actors::venue::{DecodeError, Signal};
use serde_json::{Value, json};

use super::Kiwoom;
use crate::venues::broker::{
    Dialect, Feed, Fields, Heard, Ladder, Notice, Print, Seoul, Step, Ticket, Wording, bare, parts,
    side_from_code,
};
use crate::venues::json::{need, undecodable};
use crate::venues::pull::{Json, members};

pub(in crate::venues) struct KiwoomWording {
    pub token: String,
}

/// Reads one entry of `data`. Its type may come after its values.
fn entry(json: &mut Json<'_>, now: Seoul, hear: &mut impl FnMut(Heard<'_>)) -> Result<(), DecodeError> {
    let (mut day, mut rungs) = ([&[][..]; 5], [&[][..]; 40]);
    let [mut symbol, mut kind, mut values, mut clock, mut size] = [&[][..]; 5];
    members!(json {
        b"item" => symbol = json.text()?.trim_ascii(),
        b"type" => kind = json.text()?.trim_ascii(),
        b"values" if json.peek() == Some(b'{') => {
            let start = json.rest();
            members!(json {
                b"10" => day[0] = json.text()?,
                b"16" => day[1] = json.text()?,
                b"17" => day[2] = json.text()?,
                b"18" => day[3] = json.text()?,
                b"13" => day[4] = json.text()?,
                b"15" => size = json.text()?,
                b"20" | b"21" => clock = json.text()?,
                &[tens @ b'4'..=b'8', ones @ b'0'..=b'9'] => {
                    let (number, text) = (usize::from((tens - b'0') * 10 + ones - b'0'), json.text()?);
                    rungs.get_mut(number.wrapping_sub(41)).into_iter().for_each(|rung| *rung = text);
                },
            });
            values = json.since(start);
        },
    });
    match kind {
        b"0B" => hear(Heard::Trade(
            symbol,
            &Print::read(&day, size, size.trim_ascii().starts_with(b"-"), now.latest(clock))?,
        )),
        b"0D" => hear(Heard::Book(symbol, &Ladder::read(&rungs, now.latest(clock))?)),
        b"00" => {
            let notice = notice(&serde_json::from_slice(values).map_err(undecodable)?, now);
            need(notice, "a notice's figures")?.into_iter().map(Heard::Notice).for_each(hear);
        }
        _ => {}
    }
    Ok(())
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
        ("거부", None) if !cancels => Step::Rejected {
            reason: Some(values.text("919")).filter(|reason| *reason != "0").unwrap_or("").into(),
        },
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

impl KiwoomWording {
    fn control(&self, json: &Value) -> Option<Heard<'static>> {
        let reason = || {
            format!("{} {}", json["return_code"], json.text("return_msg").replace(&self.token, "[hidden]"))
        };
        Some(match (json.text("trnm"), json.whole("return_code")) {
            ("LOGIN" | "REG" | "REMOVE", Some(0)) => Heard::Ack,
            ("LOGIN", _) if reason().contains("CODE=8") => Heard::Signal(Signal::BadToken),
            ("LOGIN", _) => Heard::Signal(Signal::Error(reason())),
            ("REG" | "REMOVE", _) => Heard::Declined(reason()),
            ("SYSTEM", _) if json.text("code") == "R10001" => Heard::Signal(Signal::Evicted),
            _ => return None,
        })
    }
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
        mut hear: impl FnMut(Heard<'_>),
    ) -> Result<(), DecodeError> {
        let mut name = message;
        if message != b"PING" {
            let json = &mut Json::new(message);
            members!(json {
                b"trnm" => name = json.text()?.trim_ascii(),
                b"data" if json.peek() == Some(b'[') => json.elements(|json| match json.peek() {
                    Some(b'{') => entry(json, now, &mut hear),
                    _ => json.skip(),
                })?,
            });
        }
        match name {
            b"REAL" => {}
            b"PING" => hear(Heard::Signal(Signal::Reply(String::from_utf8_lossy(message).into()))),
            _ => self
                .control(&serde_json::from_slice(message).map_err(undecodable)?)
                .into_iter()
                .for_each(hear),
        }
        Ok(())
    }
}
