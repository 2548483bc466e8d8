//! One WebSocket: acknowledges commands, answers pings, and floods once every symbol is subscribed.

use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use tungstenite::WebSocket;
use tungstenite::protocol::frame::coding::Data;

use super::{Exchange, Kind, Receipts, Venue, keep_to_core, now_ns};
use crate::wire::{Socket, Writer, lock, push_frame};

const MESSAGES_PER_WRITE: usize = Receipts::EVERY as usize;
/// The most messages sent but not yet consumed. A client's queue of 65,536 events or 8,192 books thus never
/// overflows, however long its consumer is off the CPU, and the socket still never runs dry.
const WINDOW: usize = 60_000;
const BOOK_WINDOW: usize = 8_000;
/// Lets the client load its snapshots, and each of its consumers subscribe, before the flood.
const SETTLING_PAUSE: Duration = Duration::from_millis(100);
/// The first message starts the consumer's clock. Were the rest right behind it, a client with a reader
/// thread would decode some of them off the clock.
const STARTING_PAUSE: Duration = Duration::from_millis(50);

/// Serves an upgraded connection until the client hangs up.
pub(super) fn converse(
    (mut websocket, writer): (WebSocket<Socket>, Writer),
    venue: &Arc<Venue>,
) -> Result<()> {
    let mut unnamed: Vec<_> =
        venue.feed.symbols.iter().map(|symbol| format!("\"{}", symbol.to_lowercase())).collect();
    let mut flooding = false;
    while let Ok(message) = websocket.read() {
        let tungstenite::Message::Text(text) = message else { continue };
        let (command, lower_case) = (serde_json::from_str(&text)?, text.to_lowercase());
        unnamed.retain(|symbol| !lower_case.contains(symbol));
        let Some(reply) = acknowledgement(venue.traffic.exchange, &command) else { continue };
        websocket.send(reply.to_string().into())?;
        if unnamed.is_empty() && !std::mem::replace(&mut flooding, true) {
            let (writer, venue) = (writer.clone(), Arc::clone(venue));
            // A flood cut short is reported by the consumer, which misses messages.
            thread::spawn(move || flood(&writer, &venue));
        }
    }
    Ok(())
}

fn acknowledgement(exchange: Exchange, command: &Value) -> Option<Value> {
    Some(match exchange {
        Exchange::Binance => json!({"result": null, "id": command["id"]}),
        Exchange::Upbit => {
            json!({"method": command[1].get("method")?, "result": [{"type": "trade"}], "ticket": command[0]["ticket"]})
        }
        Exchange::Kis => {
            json!({"header": command["body"]["input"], "body": {"rt_cd": "0", "msg_cd": "OPSP0000"}})
        }
        Exchange::Kiwoom => json!({"trnm": command["trnm"], "return_code": 0}),
        Exchange::Ls => {
            json!({"header": {"tr_cd": command["body"]["tr_cd"], "rsp_cd": "00000"}, "body": null})
        }
    })
}

fn render(messages: &[String], exchange: Exchange) -> Result<Vec<u8>> {
    let data = if exchange == Exchange::Upbit { Data::Binary } else { Data::Text };
    let mut frames = Vec::new();
    messages.iter().try_for_each(|message| push_frame(&mut frames, data, message))?;
    Ok(frames)
}

fn flood(writer: &Writer, venue: &Venue) -> Result<()> {
    let (feed, traffic) = (&venue.feed, &venue.traffic);
    let (first, rest) = feed.flood.split_at(1);
    let per_write = if traffic.pace.is_some() { 1 } else { MESSAGES_PER_WRITE };
    let writes =
        rest.chunks(per_write).map(|chunk| render(chunk, traffic.exchange)).collect::<Result<Vec<_>>>()?;
    lock(writer).write_all(&render(&feed.opening, traffic.exchange)?)?;
    drop(venue.wait_until(|progress| progress.snapshots_fetched >= feed.snapshots.len()));
    thread::sleep(SETTLING_PAUSE);
    lock(writer).write_all(&render(first, traffic.exchange)?)?;
    thread::sleep(STARTING_PAUSE);
    if let Some(pace) = traffic.pace {
        let sent_at = send_evenly(writer, &writes, Duration::from_secs(1) / pace)?;
        venue.record(|progress| progress.sent_at = Some(sent_at));
        return Ok(());
    }
    let (mut sent, window) = (first.len(), if traffic.kind == Kind::Depth { BOOK_WINDOW } else { WINDOW });
    for frames in &writes {
        sent += MESSAGES_PER_WRITE;
        drop(venue.wait_until(|progress| {
            progress.messages_consumed.iter().all(|consumed| sent <= consumed + window)
        }));
        lock(writer).write_all(frames)?;
    }
    Ok(())
}

/// Returns when each was sent. It spins, since a sleep is less exact than the gap is long.
fn send_evenly(writer: &Writer, writes: &[Vec<u8>], gap: Duration) -> Result<Vec<u64>> {
    keep_to_core(0)?;
    let (mut sent_at, mut due) = (Vec::with_capacity(writes.len()), Instant::now());
    for frame in writes {
        while Instant::now() < due {
            std::hint::spin_loop();
        }
        due = Instant::now() + gap;
        sent_at.push(now_ns());
        lock(writer).write_all(frame)?;
    }
    Ok(sent_at)
}
