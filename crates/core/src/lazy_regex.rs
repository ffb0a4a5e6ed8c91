//! Built-in regexes that cost nothing until a line needs them.

use regex::bytes::{Regex, RegexBuilder};

/// Declares statics that compile on first use. They search bytes, and their classes are ASCII.
#[macro_export]
macro_rules! lazy_regex {
    ($($visibility:vis $name:ident = $pattern:expr;)*) => {$(
        $visibility static $name: std::sync::LazyLock<regex::bytes::Regex> =
            std::sync::LazyLock::new(|| $crate::lazy_regex::compile($pattern));
    )*};
}

/// ASCII classes compile many times faster than Unicode ones.
pub fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("built-in patterns are tested")
}
