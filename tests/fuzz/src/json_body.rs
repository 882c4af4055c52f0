#![no_main]

use watchkeep_client::{Encoding, invariants::check_body};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check_body(Encoding::Json, bytes));
