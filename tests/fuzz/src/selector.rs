#![no_main]

use watchkeep_client::Selector;

// A selector is sent to the server as it prints, so that must mean the same.
libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = text.parse::<Selector>() {
        assert_eq!(selector.to_string().parse::<Selector>().ok(), Some(selector));
    }
});
