//! A Telegram bot's `sendMessage`.

use serde_json::json;

use super::{Target, accept, post_json};
use crate::fit::{Format, utf16_units, without_mentions};
use crate::{Message, SendError};

const API: &str = "https://api.telegram.org";
const TEXT: Format = Format { limit: 4096, measure: utf16_units, escape: without_mentions };

pub(super) fn send(target: &Target, message: &Message) -> Result<(), SendError> {
    let api = if target.url.is_empty() { API } else { target.url.trim_end_matches('/') };
    let url = format!("{api}/bot{}/sendMessage", target.token.as_deref().unwrap_or_default());
    // With no `parse_mode` there is no markup.
    let mut body = json!({
        "chat_id": target.chat,
        "text": TEXT.fit(&message.text()),
        "disable_notification": message.event.is_quiet(),
        "link_preview_options": { "is_disabled": true },
    });
    if let Some(thread) = target.thread {
        body["message_thread_id"] = thread.into();
    }
    let mut response = post_json(&url, None, &body)?;
    // A group that becomes a supergroup gets a new number.
    if let Some(chat) = response.json()["parameters"]["migrate_to_chat_id"].as_i64() {
        body["chat_id"] = chat.into();
        response = post_json(&url, None, &body)?;
    }
    accept(&response, target)?;
    if response.json()["ok"] != true {
        return Err(SendError::Unusable(format!("not accepted: {}", target.quote(&response.body))));
    }
    Ok(())
}
