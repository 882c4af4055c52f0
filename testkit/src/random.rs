//! Names and numbers that differ between tests and between processes.

use std::hash::{BuildHasher, RandomState};

/// A random name that suits both a file and a Kubernetes object.
pub(crate) fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", random() >> 16)
}

/// Not `fastrand`'s thread-local generator, which a test may have seeded.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}
