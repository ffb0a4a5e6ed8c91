//! A Discord webhook.

use std::time::Duration;

use serde_json::json;

use super::{Target, accept, post_json};
use crate::fit::{Format, utf16_units, without_mentions};
use crate::{Message, SendError};

const CONTENT: Format = Format {
    limit: 2000,
    measure: utf16_units,
    escape: |c, out| {
        if r"\*_~`|<>#[]-".contains(c) {
            out.push('\\');
        }
        without_mentions(c, out);
    },
};
const USER_AGENT: &str = concat!("DiscordBot (loopwarden, ", env!("CARGO_PKG_VERSION"), ")");
const NO_PREVIEWS: u32 = 4;
const NO_SOUND: u32 = 4096;

pub(super) fn send(target: &Target, message: &Message) -> Result<(), SendError> {
    // Without `wait` the answer is 204 even if nothing was saved.
    let mut url =
        format!("{}{}wait=true", target.url, if target.url.contains('?') { '&' } else { '?' });
    url.extend(target.thread.map(|thread| format!("&thread_id={thread}")));
    let body = json!({
        "content": CONTENT.fit(&message.text()),
        "allowed_mentions": { "parse": [] },
        "flags": NO_PREVIEWS | if message.event.is_quiet() { NO_SOUND } else { 0 },
    });
    let response = post_json(&url, Some(("user-agent", USER_AGENT)), &body)?;
    // Discord bars clients that keep calling a webhook that is gone.
    if response.status == 404 {
        let cause = "HTTP 404: the webhook is gone; set a new address".to_owned();
        return Err(SendError::Wait { cause, wait: Duration::from_secs(7 * 86_400) });
    }
    accept(&response, target)
}
