//! A message's body, in the form that each service takes. Text from a venue or a strategy stays text.

use serde_json::{Value, json};

use super::outbox::{Alert, State};

/// Discord takes 2,000 characters, which is the least of the three.
const LONGEST_TEXT: usize = 1800;
const LONGEST_LINE: usize = 400;

#[derive(Debug, Clone)]
pub(crate) enum Format {
    Json,
    Slack,
    Discord,
    Telegram { chat_id: String },
}

fn line(Alert { state, incident, times }: &Alert) -> String {
    let clock = |time: jiff::Timestamp| time.strftime("%m-%d %H:%M:%S").to_string();
    let what: String = incident.to_string().chars().take(LONGEST_LINE).collect();
    let until = incident.until.map(|until| format!(" until {}", clock(until))).unwrap_or_default();
    let times = if *times > 1 { format!(", {times} times") } else { String::new() };
    let state = if *state == State::Firing { "ALERT" } else { "RECOVERED" };
    format!("{state} {what}, from {}{until} UTC{times}", clock(incident.since))
}

/// The text, and how many of the alerts it had room for.
fn text(name: &str, alerts: &[Alert]) -> (String, usize) {
    let mut text = format!("[{name}]");
    for (told, line) in alerts.iter().map(line).enumerate() {
        if told > 0 && text.len() + line.len() > LONGEST_TEXT {
            return (format!("{text}\nand {} more", alerts.len() - told), told);
        }
        text.extend(["\n", &line]);
    }
    (text, alerts.len())
}

impl Format {
    /// How many of the alerts one message tells.
    pub(super) fn room(&self, name: &str, alerts: &[Alert]) -> usize {
        if matches!(self, Format::Json) { alerts.len() } else { text(name, alerts).1 }
    }

    pub(super) fn body(&self, name: &str, alerts: &[Alert]) -> Value {
        let (text, _) = text(name, alerts);
        match self {
            Format::Json => json!({ "name": name, "text": text, "alerts": alerts }),
            Format::Slack => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({ "text": text, "mrkdwn": false })
            }
            // Discord has no plain mode, but marks up nothing inside a code block.
            Format::Discord => json!({
                "content": format!("```\n{}\n```", text.replace('`', "'")),
                "allowed_mentions": { "parse": [] },
            }),
            Format::Telegram { chat_id } => json!({ "chat_id": chat_id, "text": text }),
        }
    }
}

#[cfg(test)]
mod tests {
    use moorline_actors::status::{Incident, Trouble};

    use super::*;

    fn alerts(count: usize, detail: &str) -> Vec<Alert> {
        let incident = Incident::new(Trouble::Ban, "upbit/ip".into(), detail.into(), Default::default());
        vec![Alert { state: State::Firing, incident, times: 1 }; count]
    }

    #[test]
    fn a_venues_text_mentions_nobody_and_marks_up_nothing() {
        let body = |format: Format| format.body("desk", &alerts(1, "<!here> ```\n@everyone"));
        let said =
            |detail| format!("[desk]\nALERT Banned: upbit/ip ({detail} @everyone), from 01-01 00:00:00 UTC");
        assert_eq!(body(Format::Slack), json!({ "text": said("&lt;!here&gt; ```"), "mrkdwn": false }));
        let content = format!("```\n{}\n```", said("<!here> '''"));
        assert_eq!(body(Format::Discord), json!({ "content": content, "allowed_mentions": { "parse": [] } }));
        let telegram = body(Format::Telegram { chat_id: "-7".into() });
        assert_eq!(telegram, json!({ "chat_id": "-7", "text": said("<!here> ```") }));
    }

    #[test]
    fn many_long_alerts_fit_one_message() {
        let many = alerts(100, &"x".repeat(5000));
        let body = Format::Discord.body("desk", &many);
        let content = body["content"].as_str().unwrap();
        assert!(content.len() <= 2000 && content.contains("and 96 more"), "{content}");
        assert_eq!([Format::Discord, Format::Json].map(|format| format.room("desk", &many)), [4, 100]);
    }
}
