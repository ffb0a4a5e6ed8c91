//! The input is a whole log, whose markers are to be found unaided.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| loopwarden_fuzz::report_on(input.to_vec()));
