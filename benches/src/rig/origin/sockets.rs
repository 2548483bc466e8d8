//! The origin's WebSockets.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use rust_decimal::Decimal;
use serde_json::{Value, json};
use tungstenite::protocol::frame::coding::Data;
use tungstenite::{Message, WebSocket};

use super::{Greeting, State};
use crate::wire::{Socket, Writer, lock, push_frame};

pub(super) struct Subscriber {
    writer: Writer,
    /// The stream's name, on a socket whose messages carry it.
    wrapped_as: Option<String>,
}

impl State {
    pub(super) fn converse_on_socket(
        &self,
        (mut socket, writer): (WebSocket<Socket>, Writer),
        path: &str,
    ) -> Result<()> {
        loop {
            let Message::Text(text) = socket.read()? else { continue };
            let command: Value = serde_json::from_str(&text)?;
            socket.send(json!({"id": command["id"], "result": null}).to_string().into())?;
            let names = command["params"].as_array().filter(|_| command["method"] == "SUBSCRIBE");
            let mut numbers = Vec::new();
            for name in names.into_iter().flatten().filter_map(Value::as_str) {
                let symbol = name.strip_suffix("@aggTrade").context("only trades are served")?;
                let number = *self.numbers.get(&symbol.to_uppercase()).context("no such symbol")?;
                let wrapped_as = (path == "/stream").then(|| name.to_owned());
                lock(&self.subscribers).insert(number, Subscriber { writer: writer.clone(), wrapped_as });
                numbers.push(number);
            }
            if self.greeting == Greeting::Trade {
                self.publish(&numbers)?;
            }
        }
    }

    /// Sends a trade of each of these symbols, with one write for each socket.
    /// Returns when the writing began, and the last price.
    pub(super) fn publish(&self, numbers: &[usize]) -> Result<(Instant, Decimal)> {
        let (mut writes, mut last_price) = (HashMap::new(), Decimal::ZERO);
        for number in numbers {
            let (subscribers, (mut json, price)) = (lock(&self.subscribers), lock(&self.tape).trade(*number));
            let Subscriber { writer, wrapped_as } = subscribers.get(number).context("nobody subscribes")?;
            if let Some(name) = wrapped_as {
                json = format!(r#"{{"stream":"{name}","data":{json}}}"#);
            }
            let (_, frames) = writes.entry(Arc::as_ptr(writer)).or_insert((writer.clone(), Vec::new()));
            push_frame(frames, Data::Text, &json)?;
            last_price = price;
        }
        let began = Instant::now();
        writes.values().try_for_each(|(writer, frames)| lock(writer).write_all(frames))?;
        Ok((began, last_price))
    }
}
