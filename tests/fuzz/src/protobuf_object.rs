#![no_main]

use watchkeep_client::invariants::{PROTOBUF, check_object};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check_object(*PROTOBUF, bytes));
