//! The socket: JSON for control, and records of fields parted by `^` for data.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockDecryptMut, KeyIvInit};
use moorline_actors::venue::{DecodeError, Signal, leading_integer};
use serde_json::{Value, json};

use super::Kis;
use crate::venues::broker::{
    AppKey, Dialect, Feed, Fields, Heard, Ladder, Notice, Print, Seoul, Step, Ticket, Wording, magnitude,
    side_from_code,
};
use crate::venues::json::{need, undecodable};

pub(super) const TRADES: &str = "H0STCNT0";
pub(super) const BOOK: &str = "H0STASP0";
/// The fewest fields that hold all that we read of each record.
const TRADE_FIELDS: usize = 22;
const BOOK_FIELDS: usize = 43;
const NOTICE_FIELDS: usize = 17;
/// A trade's date, which is read if it is there.
const DATE_FIELD: usize = 33;
/// The widths of a notice until 2025-03-04 and since. Fields were inserted, so its price moved.
const OLD_NOTICE: usize = 23;
const NOTICE: usize = 26;

pub(in crate::venues) struct KisWording {
    approval: String,
    pub(super) notices: (&'static str, String),
    /// Notices cover every account of the HTS ID.
    account: Option<String>,
    /// The key and the IV of each channel that has been registered.
    ciphers: std::collections::HashMap<String, (String, String)>,
    notice_width: Option<usize>,
}

type Record<'a> = &'a [&'a [u8]];

pub(super) fn text(field: &[u8]) -> &str {
    str::from_utf8(field).unwrap_or_default().trim()
}

fn trade(record: Record<'_>, now: Seoul, hear: impl FnOnce(Heard<'_>)) -> Result<(), DecodeError> {
    let time = record.get(DATE_FIELD).and_then(|date| Seoul::on(date, record[1]));
    let time = time.map_or_else(|| now.latest(record[1]), |time| time.0);
    let day = [record[2], record[7], record[8], record[9], record[13]];
    hear(Heard::Trade(record[0], &Print::read(&day, record[12], record[21] == b"5", time)?));
    Ok(())
}

fn book(record: Record<'_>, now: Seoul) -> Result<Ladder, DecodeError> {
    Ladder::read(need(record[3..].first_chunk(), "a book's levels")?, now.latest(record[1]))
}

fn notice(record: Record<'_>, now: Seoul) -> Option<Notice> {
    let field = |index: usize| text(record[index]);
    let (size, price) = (magnitude(record[9])?, magnitude(record[10]));
    let (fills, own) = (field(13) == "2", field(2).parse().ok()?);
    let original = field(3).parse().ok().filter(|original| *original > 0 && !fills);
    // In a fill, fields 9 and 10 are the fill's. In anything else they are the order's.
    let step = match (field(12), field(5), field(14)) {
        _ if fills => Step::Filled { size, price: price?, mark: field(11).into() },
        ("0", "2", "2") | ("0", _, "3") => Step::Cancelled { size },
        ("0", "0", _) => Step::Accepted,
        ("1", "0", _) if original.is_none() => Step::Rejected { reason: String::new() },
        _ => Step::Other,
    };
    let limit = record
        .get(if record.len() < NOTICE { OLD_NOTICE - 1 } else { NOTICE - 1 })
        .and_then(|price| magnitude(price));
    let (size, price) = if fills { (magnitude(record[16])?, limit) } else { (size, price) };
    let ticket = Ticket::new(field(8), side_from_code(field(4))?, size, price);
    Some(Notice { number: original.unwrap_or(own), ticket, step, time: now.latest(record[11]) })
}

impl KisWording {
    pub fn new(approval: &str, paper: bool, key: &AppKey) -> KisWording {
        KisWording {
            approval: approval.into(),
            notices: (if paper { "H0STCNI9" } else { "H0STCNI0" }, key.hts_id.clone().unwrap_or_default()),
            account: key.account.as_ref().map(|(number, product)| format!("{number}{product}")),
            ciphers: Default::default(),
            notice_width: None,
        }
    }

    fn control(&mut self, message: &str) -> Result<Option<Heard<'static>>, DecodeError> {
        let json: Value = serde_json::from_str(message).map_err(undecodable)?;
        let (channel, body) = (json["header"].text("tr_id"), &json["body"]);
        if channel == "PINGPONG" {
            return Ok(Some(Heard::Signal(Signal::Reply(message.into()))));
        }
        if !body["output"].text("key").is_empty() {
            self.ciphers.insert(
                channel.into(),
                (body["output"].text("key").into(), body["output"].text("iv").into()),
            );
        }
        // The text may quote the approval key.
        let reason =
            || format!("{} {}", body.text("msg_cd"), body.text("msg1").replace(&self.approval, "[hidden]"));
        Ok(Some(match body.text("msg_cd") {
            "OPSP0000" | "OPSP0001" | "OPSP0002" | "OPSP0003" => Heard::Ack,
            "OPSP0011" => Heard::Signal(Signal::BadToken),
            "OPSP8996" => Heard::Signal(Signal::KeyInUse),
            _ if body.text("rt_cd") == "0" => Heard::Ack,
            "" => return Ok(None),
            _ => Heard::Declined(reason()),
        }))
    }

    pub(super) fn decrypt(&self, channel: &str, payload: &[u8]) -> Option<Vec<u8>> {
        let (key, iv) = self.ciphers.get(channel)?;
        let cipher = cbc::Decryptor::<aes::Aes256>::new_from_slices(key.as_bytes(), iv.as_bytes()).ok()?;
        cipher.decrypt_padded_vec_mut::<Pkcs7>(&BASE64_STANDARD.decode(payload.trim_ascii()).ok()?).ok()
    }

    fn note_width(&mut self, width: usize) {
        if self
            .notice_width
            .replace(width)
            .map_or(![OLD_NOTICE, NOTICE].contains(&width), |last| last != width)
        {
            tracing::warn!(
                event = "layout_changed",
                fields = width,
                "KIS's order notices have a new layout; reading on"
            );
        }
    }
}

impl Wording for KisWording {
    const NUMBER_WIDTH: usize = Kis::NUMBER_WIDTH;
    const NOTICE_SLOTS: usize = 1;

    fn frames(&self, register: bool, feed: Feed, symbols: &[&str]) -> Vec<String> {
        let frame = |symbol: &&str| {
            let (channel, key) = match feed {
                Feed::Trades => (TRADES, *symbol),
                Feed::Book => (BOOK, *symbol),
                Feed::Notices => (self.notices.0, self.notices.1.as_str()),
                Feed::Raw => crate::venues::broker::parts(symbol),
            };
            let action = if register { "1" } else { "2" };
            let header = json!({ "approval_key": self.approval, "custtype": "P", "tr_type": action, "content-type": "utf-8" });
            json!({ "header": header, "body": { "input": { "tr_id": channel, "tr_key": key } } }).to_string()
        };
        symbols.iter().map(frame).collect()
    }

    fn read(
        &mut self,
        message: &[u8],
        now: Seoul,
        mut hear: impl FnMut(Heard<'_>),
    ) -> Result<(), DecodeError> {
        if message.starts_with(b"{") {
            return self
                .control(&String::from_utf8_lossy(message))
                .map(|heard| heard.into_iter().for_each(hear));
        }
        let mut parts = message.splitn(4, |byte| *byte == b'|');
        let [flag, channel, count, payload] = std::array::from_fn(|_| parts.next());
        let (payload, channel) = (need(payload, "the payload")?, text(channel.unwrap_or_default()));
        let (fewest, most) = match channel {
            TRADES => (TRADE_FIELDS, DATE_FIELD + 1),
            BOOK => (BOOK_FIELDS, BOOK_FIELDS),
            _ if channel == self.notices.0 => (NOTICE_FIELDS, NOTICE),
            _ => return Ok(()),
        };
        let plain = if flag == Some(b"1") {
            Some(need(self.decrypt(channel, payload), "the cipher text")?)
        } else {
            None
        };
        let payload = plain.as_deref().unwrap_or(payload);
        let (mut fields, total) =
            (payload.split(|byte| *byte == b'^'), memchr::memchr_iter(b'^', payload).count() + 1);
        // Records have no separator, and grow without notice, so only their count tells their width.
        let count = count.and_then(|count| leading_integer(count.trim_ascii())?.0.try_into().ok());
        let count = count.filter(|count| total.is_multiple_of(*count) && total / count >= fewest);
        let count: usize = need(count, "the record count")?;
        let (width, mut record) = (total / count, [&[][..]; BOOK_FIELDS]);
        let record = &mut record[..width.min(most)];
        for index in 0..count {
            let unread = if index == 0 { 0 } else { width - record.len() };
            record.iter_mut().zip(fields.by_ref().skip(unread)).for_each(|(slot, field)| *slot = field);
            match channel {
                TRADES => trade(record, now, &mut hear)?,
                BOOK => hear(Heard::Book(record[0], &book(record, now)?)),
                _ if self.account.as_ref().is_some_and(|account| !account.starts_with(text(record[1]))) => {}
                _ => {
                    self.note_width(width);
                    hear(Heard::Notice(need(notice(record, now), "a notice's figures")?));
                }
            }
        }
        Ok(())
    }
}
