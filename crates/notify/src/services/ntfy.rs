//! An ntfy topic.

use serde_json::json;

use super::{Target, accept};
use crate::fit::Format;
use crate::{Event, Message, SendError};

/// Measured as JSON, which bounds both the message (4,096 bytes) and the request (8,192).
const BODY: Format = Format {
    limit: 4095,
    measure: |text| text.len() + text.matches(['"', '\\', '\n', '\t']).count(),
    escape: |c, out| out.push(c),
};
const TITLE: Format = Format { limit: 250, ..BODY };

pub(super) fn send(target: &Target, message: &Message) -> Result<(), SendError> {
    let is_topic = |topic: &str| {
        (1..=64).contains(&topic.len())
            && topic.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    // JSON goes to the server's root. Sent to the topic, it would be published as it stands.
    let (root, topic) = (target.url.trim_end_matches('/').rsplit_once('/'))
        .filter(|(root, topic)| !root.ends_with('/') && is_topic(topic))
        .ok_or_else(|| {
            SendError::Unusable(
                "the address must end in a topic of up to 64 letters, digits, - or _".into(),
            )
        })?;
    let text = if message.body.trim().is_empty() { &message.title } else { &message.body };
    let body = json!({
        "topic": topic,
        "title": TITLE.fit(&message.title),
        "message": BODY.fit(text),
        "priority": match message.event {
            Event::Problem | Event::Reminder => 4,
            event if event.is_quiet() => 2,
            _ => 3,
        },
    });
    accept(&target.post(&format!("{root}/"), &body)?, target)
}
