//! The input is a provider's message: its reset time is read, and it is classified.
#![no_main]

use loopwarden_core::classify::{Circumstances, Classifier, reset};
use loopwarden_core::record::Stream;
use loopwarden_fuzz::{now, zone};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    reset::find(&String::from_utf8_lossy(input), now(), &zone());
    let mut scanner = Classifier::default().scanner();
    scanner.feed(Stream::Stdout, input);
    scanner.finish(&Circumstances { ending: None, runtime: None, now: now(), zone: zone() });
});
