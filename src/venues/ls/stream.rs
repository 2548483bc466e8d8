//! The socket, on which every request carries the token.

use moorline_actors::venue::{DecodeError, Signal};
use serde_json::{Value, json};

use super::{Ls, Markets, is_bad_token};
use crate::venues::broker::{
    Dialect, Feed, Fields, Heard, Ladder, Notice, Print, Seoul, Step, Ticket, Wording, bare, side_from_code,
};
use crate::venues::json::{need, undecodable};
use crate::venues::pull::{Json, members};

/// An order was accepted, filled, changed, cancelled or rejected.
pub(super) const NOTICES: [&str; 5] = ["SC0", "SC1", "SC2", "SC3", "SC4"];

pub(in crate::venues) struct LsWording {
    pub token: String,
    pub markets: Markets,
}

/// A field's place among a ladder's rungs, if it is one of the book's.
#[inline]
fn rung(name: &[u8]) -> Option<usize> {
    let kinds = [(0, "offerho"), (10, "bidho"), (20, "offerrem"), (30, "bidrem")];
    let (first, depth) =
        kinds.into_iter().find_map(|(first, kind)| Some((first, name.strip_prefix(kind.as_bytes())?)))?;
    match depth {
        [digit @ b'1'..=b'9'] => Some(first + usize::from(digit - b'1')),
        b"10" => Some(first + 9),
        _ => None,
    }
}

fn notice(code: &str, body: &Value, now: Seoul) -> Option<Notice> {
    let [symbol, price, time] =
        if code == "SC0" { ["shtcode", "ordprice", "ordtm"] } else { ["shtnIsuno", "ordprc", "exectime"] };
    let step = match code {
        "SC0" => Step::Accepted,
        "SC1" => Step::Filled {
            size: body.figure("execqty")?,
            price: body.figure("execprc")?,
            mark: body.text("execno").into(),
        },
        "SC3" => Step::Cancelled { size: body.figure("canccnfqty")? },
        "SC4" if body.whole("orgordno") == Some(0) => Step::Rejected { reason: String::new() },
        _ => Step::Other,
    };
    let number =
        body.whole("orgordno").filter(|original| *original > 0 && code != "SC1").or(body.whole("ordno"))?;
    let ticket = Ticket::new(
        bare(body.text(symbol)),
        side_from_code(body.text("bnstp"))?,
        body.figure("ordqty")?,
        body.figure(price),
    );
    Some(Notice { number, ticket, step, time: now.latest(body.text(time)) })
}

impl Wording for LsWording {
    const NUMBER_WIDTH: usize = Ls::NUMBER_WIDTH;
    const NOTICE_SLOTS: usize = NOTICES.len();

    /// The other market's feed would be acknowledged, and stay silent.
    fn can_carry(&self, symbol: &str) -> bool {
        self.markets.read().contains_key(symbol)
    }

    fn frames(&self, register: bool, feed: Feed, symbols: &[&str]) -> Vec<String> {
        let frame = |[on, off]: [&str; 2], code: &str, key: &str| {
            let header = json!({ "token": self.token, "tr_type": if register { on } else { off } });
            json!({ "header": header, "body": { "tr_cd": code, "tr_key": key } }).to_string()
        };
        let codes = match feed {
            Feed::Notices => return NOTICES.map(|code| frame(["1", "2"], code, "")).into(),
            Feed::Raw => {
                // An account's channels are the ones without a key.
                let raw = |(code, key): (&str, &str)| {
                    frame(if key.is_empty() { ["1", "2"] } else { ["3", "4"] }, code, key)
                };
                return symbols.iter().map(|name| raw(crate::venues::broker::parts(name))).collect();
            }
            Feed::Trades => ["S3_", "K3_"],
            Feed::Book => ["H1_", "HA_"],
        };
        let on_kosdaq = |symbol: &str| self.markets.read().get(symbol).is_some_and(|listed| listed.on_kosdaq);
        symbols
            .iter()
            .map(|symbol| frame(["3", "4"], codes[usize::from(on_kosdaq(symbol))], symbol))
            .collect()
    }

    fn read(
        &mut self,
        message: &[u8],
        now: Seoul,
        mut hear: impl FnMut(Heard<'_>),
    ) -> Result<(), DecodeError> {
        let json = &mut Json::new(message);
        let (mut day, mut rungs) = ([&[][..]; 5], [&[][..]; 40]);
        let [mut code, mut symbol, mut result, mut clock, mut side, mut size] = [&[][..]; 6];
        members!(json {
            b"header" if json.peek() == Some(b'{') => members!(json {
                b"tr_cd" => code = json.text()?.trim_ascii(),
                b"tr_key" => symbol = json.text()?.trim_ascii(),
                b"rsp_cd" => result = json.text()?.trim_ascii(),
            }),
            b"body" if json.peek() == Some(b'{') => members!(json {
                b"price" => day[0] = json.text()?,
                b"open" => day[1] = json.text()?,
                b"high" => day[2] = json.text()?,
                b"low" => day[3] = json.text()?,
                b"volume" => day[4] = json.text()?,
                b"cvolume" => size = json.text()?,
                b"cgubun" => side = json.text()?.trim_ascii(),
                b"chetime" | b"hotime" => clock = json.text()?,
                name @ [.., b'0'..=b'9'] => {
                    let text = json.text()?;
                    rung(name).into_iter().for_each(|place| rungs[place] = text);
                },
            }),
        });
        match (result, code) {
            (b"", b"S3_" | b"K3_") => {
                hear(Heard::Trade(symbol, &Print::read(&day, size, side == b"-", now.latest(clock))?))
            }
            (b"", b"H1_" | b"HA_") => hear(Heard::Book(symbol, &Ladder::read(&rungs, now.latest(clock))?)),
            _ => self.notice_or_answer(message, now)?.into_iter().for_each(hear),
        }
        Ok(())
    }
}

impl LsWording {
    fn notice_or_answer(&self, message: &[u8], now: Seoul) -> Result<Option<Heard<'static>>, DecodeError> {
        let json: Value = serde_json::from_slice(message).map_err(undecodable)?;
        let (header, body) = (&json["header"], &json["body"]);
        let (result, words) = (header.text("rsp_cd"), header.text("rsp_msg"));
        let reason = || format!("{result} {}", words.replace(&self.token, "[hidden]"));
        Ok(Some(match (result, header.text("tr_cd")) {
            // A change or a cancel that was only received changes nothing yet.
            ("", "SC0") if body.text("ordchegb") != "01" => return Ok(None),
            ("", code) if NOTICES.contains(&code) => {
                Heard::Notice(need(notice(code, body, now), "a notice's figures")?)
            }
            ("", _) => return Ok(None),
            ("00000", _) => Heard::Ack,
            // The key is for the other of live and paper.
            ("10001", _) => Heard::Signal(Signal::BadCredential(reason())),
            // The socket's own code for a dead token is not known, and it would never be given another.
            _ if is_bad_token(result, words) || ["token", "토큰"].iter().any(|word| words.contains(word)) => {
                Heard::Signal(Signal::BadToken)
            }
            _ => Heard::Declined(reason()),
        }))
    }
}
