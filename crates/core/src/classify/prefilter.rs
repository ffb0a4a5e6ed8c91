//! Finds the few places in a block of output that are worth a closer look, many bytes at a time.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Span, packed};

use super::rules::ANCHORS;

enum Searcher {
    Vectorised(packed::Searcher),
    /// For processors without the vector instructions.
    Plain(AhoCorasick),
}

static SEARCHER: LazyLock<Searcher> = LazyLock::new(|| match packed::Searcher::new(ANCHORS) {
    Some(searcher) => Searcher::Vectorised(searcher),
    None => Searcher::Plain(AhoCorasick::new(ANCHORS).expect("a few short literals")),
});

/// Holds a block in lower case: searching that is far faster than searching for every casing.
#[derive(Debug, Default)]
pub struct Prefilter {
    lowered: Vec<u8>,
}

impl Prefilter {
    pub fn load(&mut self, block: &[u8]) {
        self.lowered.clear();
        self.lowered.extend(block.iter().map(u8::to_ascii_lowercase));
    }

    /// The position of the first anchor within `from..to` of the block.
    pub fn find(&self, from: usize, to: usize) -> Option<usize> {
        let span = Span { start: from, end: to };
        match &*SEARCHER {
            Searcher::Vectorised(searcher) => searcher.find_in(&self.lowered, span),
            Searcher::Plain(searcher) => {
                searcher.find(aho_corasick::Input::new(&self.lowered).span(span))
            }
        }
        .map(|found| found.start())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn the_anchors_are_few_enough_to_be_vectorised() {
        assert!(matches!(*SEARCHER, Searcher::Vectorised(_)), "{} anchors", ANCHORS.len());
    }
}
