//! Addresses of git remotes: their names, their secrets, and which of them a worker accepts.

/// The address without the endings that make no difference.
pub fn normal(address: &str) -> &str {
    let address = address.trim_end_matches('/');
    address.strip_suffix(".git").unwrap_or(address).trim_end_matches('/')
}

/// What `git clone` would call the checkout.
pub fn name(address: &str) -> &str {
    normal(address).rsplit(['/', ':']).next().filter(|it| is_plain(it)).unwrap_or("repository")
}

fn is_plain(name: &str) -> bool {
    let is_fit = |c: char| c.is_alphanumeric() || "._- ".contains(c);
    name.chars().all(is_fit) && !name.trim_matches(['.', ' ']).is_empty()
}

/// `text` as one part of a ref's name.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let slug = words.filter(|it| !it.is_empty()).collect::<Vec<_>>().join("-");
    if slug.is_empty() {
        "loop".into()
    } else {
        slug[slug.len().saturating_sub(100)..].trim_start_matches('-').into()
    }
}

/// `text` without the passwords and tokens in its URLs. An SSH user's name is no secret.
pub fn redacted(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let authority = piece.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or("");
        let login = authority.rsplit_once('@').map(|(login, _)| login);
        match login.filter(|login| login.contains(':') || !clean.ends_with("ssh")) {
            Some(login) => clean += &format!("://***{}", &piece[login.len()..]),
            None => clean += &format!("://{piece}"),
        }
    }
    clean
}

/// Whether `pattern` is this address, or is `PREFIX/*` and this is a repository directly under it.
pub fn is_allowed_by(pattern: &str, address: &str) -> bool {
    match pattern.strip_suffix('*').filter(|prefix| prefix.ends_with(['/', ':'])) {
        Some(prefix) => normal(address).strip_prefix(prefix).is_some_and(is_plain),
        None => normal(pattern) == normal(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_admits_only_what_is_directly_under_it() {
        let allows = |address| is_allowed_by("git@example.com:acme/*", address);
        assert!(allows("git@example.com:acme/shop.git") && allows("git@example.com:acme/a.b/"));
        for other in
            ["acme-evil/shop", "acme/../evil/shop", "acme/..", "acme/%2e%2e", "acme/", "acme/a/b"]
        {
            assert!(
                !is_allowed_by("git@example.com:acme/*", &format!("git@example.com:{other}")),
                "{other}"
            );
        }
        assert!(is_allowed_by("/srv/shop.git", "/srv/shop/"));
        assert!(!is_allowed_by("/srv/shop", "/srv/shop2") && !is_allowed_by("*", "shop"));
    }

    #[test]
    fn logins_are_taken_out_of_urls() {
        let text = "https://tok@example.com/a and ssh://me:p@ss@example.com/b@c";
        assert_eq!(redacted(text), "https://***@example.com/a and ssh://***@example.com/b@c");
        for harmless in ["ssh://git@example.com/a", "git@example.com:a", "https://example.com/@a"] {
            assert_eq!(redacted(harmless), harmless);
        }
    }

    #[test]
    fn names_are_safe_as_folders_and_refs() {
        assert_eq!(
            ["git@example.com:shop.git", "/srv/shop/.git", "/srv/.."].map(name),
            ["shop", "shop", "repository"]
        );
        assert_eq!(
            ["a/b c..d.lock", "夜", "x-2026-01-01T00:00:00Z"].map(slug),
            ["a-b-c-d-lock", "loop", "x-2026-01-01T00-00-00Z"]
        );
    }
}
