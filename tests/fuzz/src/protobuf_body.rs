#![no_main]

use watchkeep_client::invariants::{PROTOBUF, check_body};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check_body(*PROTOBUF, bytes));
