//! Escapes text for a service and cuts it to that service's limit.

use loopwarden_core::text::printable;

const CUT: &str = "…";

/// How a service counts, and what it would take for markup.
pub(crate) struct Format {
    pub limit: usize,
    pub measure: fn(&str) -> usize,
    pub escape: fn(char, &mut String),
}

impl Format {
    /// A cut never falls inside an escape.
    pub fn fit(&self, text: &str) -> String {
        let room = self.limit - (self.measure)(CUT);
        let (mut fitted, mut used, mut safe_length) = (String::new(), 0, 0);
        for c in printable(text).chars() {
            let start = fitted.len();
            (self.escape)(c, &mut fitted);
            used += (self.measure)(&fitted[start..]);
            if used <= room {
                safe_length = fitted.len();
            } else if used > self.limit {
                fitted.truncate(safe_length);
                return fitted + CUT;
            }
        }
        fitted
    }
}

/// Never less than a count of characters, so it is safe for either.
pub(crate) fn utf16_units(text: &str) -> usize {
    text.encode_utf16().count()
}

/// An invisible word joiner after `@` keeps a name from being a mention.
pub(crate) fn without_mentions(c: char, out: &mut String) {
    out.push(c);
    if c == '@' {
        out.push('\u{2060}');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_keeps_escapes_and_surrogate_pairs_whole() {
        let format = Format { limit: 4, measure: utf16_units, escape: without_mentions };
        let fitted = ["abcd", "abcde", "ab@c", "😀😀😀", "\x1b[1ma"].map(|text| format.fit(text));
        assert_eq!(fitted, ["abcd", "abc…", "ab…", "😀…", "a"]);
    }
}
