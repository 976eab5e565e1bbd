#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| crashgate::subjects::matrix().fuzz_bytes("queue", input));
