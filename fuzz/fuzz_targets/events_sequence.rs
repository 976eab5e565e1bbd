#![no_main]

use crashgate::subjects::matrix;

libfuzzer_sys::fuzz_target!(
    init: matrix().serve_fuzzer(),
    |input: &[u8]| matrix().fuzz_sequence("events", input)
);
