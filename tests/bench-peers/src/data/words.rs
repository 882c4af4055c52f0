//! Seeded names and identifiers.

use fastrand::Rng;

const WORDS: &str = "account alert archive asset audit auth backup basket billing broker cache \
    campaign catalog chat clock config consent coupon crawler customer delivery device digest \
    dispatch email event export feed fleet forecast fraud gateway geo graph identity image import \
    index ingest inventory invoice journal ledger locale login loyalty market media metrics model \
    notify order partner payment policy price profile quota rank refund render report review risk \
    route schedule search session shipping signup stock stream support sync tax tenant ticket \
    token track upload vault video wallet warehouse webhook";

pub fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

pub fn word(rng: &mut Rng) -> &'static str {
    static ALL: std::sync::LazyLock<Vec<&str>> =
        std::sync::LazyLock::new(|| WORDS.split_whitespace().collect());
    pick(rng, &ALL)
}

pub fn hex(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| rng.digit(16)).collect()
}

pub fn uid(rng: &mut Rng) -> String {
    [8, 4, 4, 4, 12].map(|length| hex(rng, length)).join("-")
}

pub fn version(rng: &mut Rng) -> String {
    format!("{}.{}.{}", rng.u8(..6), rng.u8(..40), rng.u8(..15))
}

/// A moment in one month, and then as many seconds later as the closure is told.
pub fn clock(rng: &mut Rng) -> impl Fn(u8) -> String + use<> {
    let minute = format!("2025-03-{:02}T{:02}:{:02}", rng.u8(1..29), rng.u8(..24), rng.u8(..60));
    let start = rng.u8(..30);
    move |seconds| format!("{minute}:{:02}Z", start + seconds)
}
