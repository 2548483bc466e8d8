//! The socket, on which every request carries the token.

use moorline_actors::Side;
use moorline_actors::venue::{DecodeError, Signal};
use serde_json::{Value, json};

use super::{Ls, Markets, day, is_bad_token, ladder};
use crate::venues::broker::{
    Dialect, Feed, Fields, Heard, Notice, Print, Seoul, Step, Ticket, Wording, bare, side_from_code,
};
use crate::venues::json::{need, undecodable};

/// An order was accepted, filled, changed, cancelled or rejected.
pub(super) const NOTICES: [&str; 5] = ["SC0", "SC1", "SC2", "SC3", "SC4"];

pub(in crate::venues) struct LsWording {
    pub token: String,
    pub markets: Markets,
}

fn trade(body: &Value, now: Seoul) -> Option<Print> {
    let side = if body.text("cgubun") == "-" { Side::Sell } else { Side::Buy };
    Some(Print {
        day: day(body)?,
        size: body.figure("cvolume")?,
        side,
        time: now.latest(body.text("chetime")),
    })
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
        "SC4" if body.whole("orgordno") == Some(0) => Step::Rejected,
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
        let on_kosdaq = |symbol: &str| self.markets.read().get(symbol) == Some(&true);
        symbols
            .iter()
            .map(|symbol| frame(["3", "4"], codes[usize::from(on_kosdaq(symbol))], symbol))
            .collect()
    }

    fn read(
        &mut self,
        message: &[u8],
        now: Seoul,
        hear: &mut dyn FnMut(Heard<'_>),
    ) -> Result<(), DecodeError> {
        let json: Value = serde_json::from_slice(message).map_err(undecodable)?;
        let (header, body) = (&json["header"], &json["body"]);
        let (symbol, result, words) =
            (header.text("tr_key").as_bytes(), header.text("rsp_cd"), header.text("rsp_msg"));
        let reason = || format!("{result} {}", words.replace(&self.token, "[hidden]"));
        hear(match (result, header.text("tr_cd")) {
            ("", "S3_" | "K3_") => Heard::Trade(symbol, need(trade(body, now), "a trade's figures")?),
            ("", "H1_" | "HA_") => Heard::Book(
                symbol,
                need(ladder(body, Some(now.latest(body.text("hotime")))), "a book's figures")?,
            ),
            // A change or a cancel that was only received changes nothing yet.
            ("", "SC0") if body.text("ordchegb") != "01" => return Ok(()),
            ("", code) if NOTICES.contains(&code) => {
                Heard::Notice(need(notice(code, body, now), "a notice's figures")?)
            }
            ("", _) => return Ok(()),
            ("00000", _) => Heard::Ack,
            // The key is for the other of live and paper.
            ("10001", _) => Heard::Signal(Signal::BadCredential(reason())),
            // The socket's own code for a dead token is not known, and it would never be given another.
            _ if is_bad_token(result, words) || ["token", "토큰"].iter().any(|word| words.contains(word)) => {
                Heard::Signal(Signal::BadToken)
            }
            _ => Heard::Declined(reason()),
        });
        Ok(())
    }
}
