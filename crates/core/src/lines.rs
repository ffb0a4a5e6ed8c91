//! Cuts a byte stream into lines in bounded memory, however it is chunked.

/// A line splitter. A line longer than the limit is cut to it, and its rest is dropped.
#[derive(Debug)]
pub struct Lines {
    pending: Vec<u8>,
    limit: usize,
}

impl Lines {
    pub fn new(limit: usize) -> Lines {
        Lines { pending: Vec::new(), limit }
    }

    /// Gives each line that `chunk` completes to `each`, without its line end.
    pub fn feed(&mut self, mut chunk: &[u8], mut each: impl FnMut(&[u8])) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            if self.pending.is_empty() {
                each(without_return(&chunk[..end.min(self.limit)]));
            } else {
                self.keep(&chunk[..end]);
                self.finish(&mut each);
            }
            chunk = &chunk[end + 1..];
        }
        self.keep(chunk);
    }

    /// Gives out a last line that has no line end.
    pub fn finish(&mut self, mut each: impl FnMut(&[u8])) {
        if !self.pending.is_empty() {
            each(without_return(&self.pending));
            self.pending.clear();
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = self.limit - self.pending.len();
        self.pending.extend(&bytes[..bytes.len().min(room)]);
    }
}

fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunking_changes_nothing() {
        let input = b"one\r\n\nmuch too long\nlast";
        for size in 1..=input.len() {
            let (mut lines, mut seen) = (Lines::new(8), Vec::new());
            let mut push = |line: &[u8]| seen.push(String::from_utf8_lossy(line).into_owned());
            input.chunks(size).for_each(|chunk| lines.feed(chunk, &mut push));
            lines.finish(&mut push);
            assert_eq!(seen, ["one", "", "much too", "last"], "chunks of {size}");
        }
    }
}
