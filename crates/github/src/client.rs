//! Sends requests, within GitHub's rate limits.

use std::time::Duration;

use jiff::Timestamp;
use loopwarden_core::{duration, text};
use loopwarden_notify::http::{self, HttpError, Response};
use loopwarden_process::{Interrupt, clock};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const API: &str = "https://api.github.com";
const UNSTATED_WAIT: Duration = Duration::from_secs(60);
const MOST_PAGES: usize = 100;
const LONGEST_SILENT_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It may work later.
    #[error("GitHub is out of reach ({0})")]
    Down(String),
    #[error("GitHub refused the request (HTTP {status}: {said})")]
    Refused { status: u16, said: String },
    #[error("GitHub's answer cannot be read: {0}")]
    Unreadable(String),
    #[error("{0}")]
    Unusable(String),
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub fn is_down(&self) -> bool {
        matches!(self, Error::Down(_))
    }

    /// Whether the token may not use this part of the API, or the server lacks it.
    pub(crate) fn is_closed(&self) -> bool {
        matches!(self, Error::Refused { status: 403 | 404, .. })
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Client {
    pub api: String,
    authorization: Option<String>,
    pub interrupt: Interrupt,
    /// How often a request is sent again. The pause starts at a second, and doubles.
    pub retries: u32,
    /// Hears of a long wait.
    pub warn: fn(String),
}

impl Client {
    pub fn new(api: &str, token: Option<&str>) -> Client {
        let (api, interrupt) = (api.trim_end_matches('/').to_owned(), Interrupt::default());
        let authorization = token.map(|it| format!("Bearer {it}"));
        Client { api, authorization, interrupt, retries: 5, warn: drop }
    }

    pub fn has_token(&self) -> bool {
        self.authorization.is_some()
    }

    /// The same for all clients that share a rate limit.
    pub fn key(&self) -> String {
        loopwarden_core::hash::short_hash(
            format!("{} {:?}", self.api, self.authorization).as_bytes(),
        )
    }

    fn is_own(&self, url: &str) -> bool {
        url.strip_prefix(&self.api).is_some_and(|rest| rest.starts_with('/'))
    }

    /// One try. A renamed repository is followed, but only within the same API.
    pub fn send(
        &self,
        method: &str,
        url: &str,
        body: Option<&Value>,
    ) -> std::result::Result<Response, HttpError> {
        let mut headers = vec![("accept", "application/vnd.github+json")];
        headers.extend(self.authorization.as_deref().map(|it| ("authorization", it)));
        headers.extend(body.map(|_| ("content-type", "application/json")));
        let send = |url: &str| match body {
            Some(body) => http::request(method, url, &headers, body.to_string()),
            None => http::get(url, &headers),
        };
        let response = send(url)?;
        match response.header("location") {
            Some(moved) if matches!(response.status, 301 | 307) && self.is_own(moved) => {
                send(moved)
            }
            _ => Ok(response),
        }
    }

    pub(crate) fn call(&self, method: &str, url: &str, body: Option<&Value>) -> Result<Response> {
        let mut tries = 0;
        loop {
            let pause = Duration::from_secs(1 << tries.min(6));
            let (cause, wait) = match self.send(method, url, body) {
                Err(error @ HttpError::Unreachable { .. }) => (error.to_string(), pause),
                Err(error) => {
                    return Err(Error::Unusable(format!("GitHub cannot be asked: {error}")));
                }
                Ok(response) => match (response.status, wait_asked(&response)) {
                    (_, Some(wait)) => (
                        "its rate limit is spent".into(),
                        wait.clamp(pause, Duration::from_hours(1)),
                    ),
                    (status @ 500.., _) => (format!("HTTP {status}"), pause),
                    (status @ 400.., _) => {
                        return Err(Error::Refused { status, said: said_in(&response) });
                    }
                    _ => return Ok(response),
                },
            };
            tries += 1;
            if tries > self.retries {
                return Err(Error::Down(cause));
            }
            tracing::debug!(?wait, cause, "asking GitHub again");
            if wait > LONGEST_SILENT_WAIT {
                (self.warn)(format!(
                    "waiting {} for GitHub: {cause}",
                    loopwarden_core::duration::format(wait)
                ));
            }
            self.interrupt.sleep(wait);
            if self.interrupt.received().is_some() {
                return Err(Error::Interrupted);
            }
        }
    }

    pub(crate) fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        url: &str,
        body: Option<&Value>,
    ) -> Result<T> {
        read(self.call(method, url, body)?.json())
    }

    /// All pages of a list. `key` names it, where the answer is an object.
    pub(crate) fn list<T: DeserializeOwned>(&self, url: &str, key: Option<&str>) -> Result<Vec<T>> {
        let mut url = format!("{url}{}per_page=100", if url.contains('?') { '&' } else { '?' });
        let mut all = Vec::new();
        for _ in 0..MOST_PAGES {
            let response = self.call("GET", &url, None)?;
            let page = response.json();
            all.extend(read::<Vec<T>>(key.map_or(&page, |key| &page[key]).clone())?);
            match next_page(&response) {
                None => return Ok(all),
                Some(next) if self.is_own(next) => url = next.to_owned(),
                Some(_) => {
                    return Err(Error::Unreadable("its next page is on another host".into()));
                }
            }
        }
        Err(Error::Unreadable(format!("a list has over {MOST_PAGES} pages")))
    }
}

fn read<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| Error::Unreadable(text::one_line(&error.to_string(), 200)))
}

fn next_page(response: &Response) -> Option<&str> {
    let mut links = response.header("link")?.split('<').filter_map(|it| it.split_once('>'));
    links.find(|(_, rest)| rest.contains("rel=\"next\"")).map(|(url, _)| url)
}

fn said_in(response: &Response) -> String {
    let body = response.json();
    let details = body["errors"].as_array().into_iter().flatten();
    let details =
        details.map(|it| it["message"].as_str().map_or_else(|| it.to_string(), str::to_owned));
    let all: Vec<_> =
        body["message"].as_str().map(str::to_owned).into_iter().chain(details).collect();
    text::one_line(&all.join(": "), 300)
}

/// How long to stay away, if the answer is a throttle.
pub fn wait_asked(response: &Response) -> Option<Duration> {
    if !matches!(response.status, 403 | 429) {
        return None;
    }
    let reset = || {
        response.header("x-ratelimit-remaining").filter(|left| *left == "0")?;
        let at =
            Timestamp::from_second(response.header("x-ratelimit-reset")?.parse().ok()?).ok()?;
        Some(duration::between(clock::now(), at).min(Duration::from_hours(1)))
    };
    let is_throttle = response.status == 429 || response.body.contains("rate limit");
    response.retry_after().or_else(reset).or(is_throttle.then_some(UNSTATED_WAIT))
}

/// Percent-encodes all but the characters that mean nothing in an address.
pub fn encode(text: &str) -> String {
    const SPECIAL: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, SPECIAL).to_string()
}

#[cfg(test)]
mod tests {
    use loopwarden_test_server::{Reply, Server};

    use super::*;

    #[test]
    fn a_long_wait_is_told_and_ends_at_an_interrupt() {
        static TOLD: std::sync::OnceLock<String> = std::sync::OnceLock::new();
        let server = Server::start(|_| Reply::new(429, "{}").header("retry-after", 600));
        let client = Client { warn: |it| drop(TOLD.set(it)), ..Client::new(&server.url, None) };
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| client.list::<u8>(&format!("{}/list", server.url), None));
            assert_eq!(TOLD.wait(), "waiting 10m for GitHub: its rate limit is spent");
            client.interrupt.stop();
            assert!(matches!(asking.join().unwrap(), Err(Error::Interrupted)));
        });
    }

    #[test]
    fn a_throttle_and_an_outage_are_sat_out_and_the_token_stays_with_its_api() {
        let elsewhere = Server::start(|_| Reply::new(200, "[3]"));
        let link = format!("<{}/list>; rel=\"next\"", elsewhere.url);
        let mut replies = vec![
            Reply::new(200, "[2]").header("link", link),
            Reply::new(200, "[1]"),
            Reply::new(403, "{}").header("retry-after", 1),
            Reply::new(502, ""),
        ];
        let server = Server::start(move |_| replies.pop().unwrap());
        let (client, url) =
            (Client::new(&server.url, Some("made-up")), format!("{}/list", server.url));
        assert!(
            Client { retries: 0, ..client.clone() }.list::<u8>(&url, None).unwrap_err().is_down()
        );
        assert_eq!(client.list::<u8>(&url, None).unwrap(), [1]);
        assert!(client.list::<u8>(&url, None).unwrap_err().to_string().contains("another host"));
        assert!(elsewhere.statuses().is_empty());
    }
}
