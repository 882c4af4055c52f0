#![no_main]

use watchkeep_client::{Encoding, invariants::check_object};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check_object(Encoding::Json, bytes));
