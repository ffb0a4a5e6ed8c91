//! Says who may ask and how often, and tells a browser to run nothing but our own script.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use loopwarden_process::clock::Stopwatch;
use subtle::ConstantTimeEq;

const READS_PER_SECOND: u32 = 100;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    token: Option<String>,
    reads: Rate,
}

impl Guard {
    pub fn new(token: Option<String>) -> Guard {
        Guard { token, reads: Rate::per_second(READS_PER_SECOND) }
    }

    fn refusal(&self, request: &Request) -> Option<Response> {
        // Another site can point its own name at 127.0.0.1, but no browser gives it our token.
        if self.token.is_none() && !names_this_machine(request.headers()) {
            let words = "this server answers only to localhost; to use another name, set token in [serve]\n";
            return Some((StatusCode::FORBIDDEN, words).into_response());
        }
        // A ping has a key and a rate of its own, and learns nothing.
        if request.uri().path().starts_with("/ping/") {
            return None;
        }
        if let Some(token) = &self.token
            && !offered_token(request.headers()).is_some_and(|offered| is_same(&offered, token))
        {
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"loopwarden\"")];
            let words = "give the token of [serve] as the password, or as a bearer token\n";
            return Some((StatusCode::UNAUTHORIZED, challenge, words).into_response());
        }
        self.reads.refusal()
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.refusal(&request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Takes the same time wherever the two differ.
pub fn is_same(offered: &str, secret: &str) -> bool {
    offered.as_bytes().ct_eq(secret.as_bytes()).into()
}

fn names_this_machine(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    host.filter(|it| !it.as_str().contains('@')).is_some_and(|it| {
        let address = it.host().trim_matches(['[', ']']).parse::<IpAddr>();
        it.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
    })
}

fn offered_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().to_owned()),
        "basic" => {
            let pair = base64::engine::general_purpose::STANDARD.decode(value.trim()).ok()?;
            Some(String::from_utf8(pair).ok()?.split_once(':')?.1.to_owned())
        }
        _ => None,
    }
}

/// Lets through a steady rate, and a burst of five seconds' worth.
pub struct Rate {
    interval: Duration,
    started: Stopwatch,
    /// When the requests so far will have been paid for.
    paid_until: Mutex<Duration>,
}

impl Rate {
    const BURST: Duration = Duration::from_secs(5);

    pub fn per_second(requests: u32) -> Rate {
        Rate {
            interval: Duration::from_secs(1) / requests,
            started: Stopwatch::start(),
            paid_until: Mutex::default(),
        }
    }

    pub fn refusal(&self) -> Option<Response> {
        let refusal =
            (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], "too many requests\n");
        (!self.admits(self.started.elapsed())).then(|| refusal.into_response())
    }

    fn admits(&self, now: Duration) -> bool {
        let mut paid_until = self.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        let with_this = now.max(*paid_until) + self.interval;
        let is_within = with_this <= now + Rate::BURST;
        if is_within {
            *paid_until = with_this;
        }
        is_within
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_only_the_steady_rate() {
        let rate = Rate::per_second(10);
        let admitted =
            |second| (0..100).filter(|_| rate.admits(Duration::from_secs(second))).count();
        assert_eq!([0, 0, 1, 1000].map(admitted), [50, 0, 10, 50]);
    }

    #[test]
    fn only_loopback_names_this_machine() {
        let passes = |host: &str| {
            names_this_machine(&HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]))
        };
        assert!(["localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:80"].into_iter().all(passes));
        let others =
            ["localhost.example", "127.0.0.1.example:80", "a.example@localhost", "0.0.0.0", ""];
        assert!(!others.into_iter().any(passes) && !names_this_machine(&HeaderMap::new()));
    }
}
