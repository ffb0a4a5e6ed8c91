//! Each line of the input becomes the timestamp of a run's two markers.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let run = |stamp: &[u8]| [b"== ", stamp, b" start\n== ", stamp, b" end rc=0\n"].concat();
    loopwarden_fuzz::report_on(input.split(|&byte| byte == b'\n').flat_map(run).collect());
});
