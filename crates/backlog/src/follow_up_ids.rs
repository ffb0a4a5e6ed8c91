//! The ids of the tasks that answer a review or CI. A list may have `review-the-docs` too.

const KEY_LENGTH: usize = 8;

/// `hash` is that of the comments.
pub(crate) fn of_review(hash: &str) -> String {
    format!("review-{}", &hash[..KEY_LENGTH])
}

pub(crate) fn of_repair(commit: &str) -> String {
    format!("ci-{}", &commit[..KEY_LENGTH])
}

pub(crate) fn is_review(id: &str) -> bool {
    id.strip_prefix("review-").is_some_and(is_key)
}

pub(crate) fn is_follow_up(id: &str) -> bool {
    is_review(id) || id.strip_prefix("ci-").is_some_and(is_key)
}

fn is_key(key: &str) -> bool {
    key.len() == KEY_LENGTH && key.bytes().all(|it| it.is_ascii_hexdigit())
}
