//! Spreads keys over the replicas, with Leases as the only coordinator. `protocol/` states the invariant and its rules.

mod coordinator;
mod gate;
mod leases;
mod protocol;
mod report;

use sha2::{Digest, Sha256};

pub(crate) use self::{
    coordinator::Coordinator,
    gate::{Gate, Permit},
    report::SharedReport,
};

pub(crate) type Partition = u16;

/// The partition of the keys that `group` names. Replicas of different releases must agree on this, so it never changes.
pub(crate) fn partition_of(group: &str, count: u16) -> Partition {
    let digest: [u8; 32] = Sha256::digest(group).into();
    let number = u64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes"));
    (number % u64::from(count)) as Partition
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `printf %s KEY | sha256sum`: the first 16 digits, modulo 7, 64 and 1024.
    #[test]
    fn the_hash_is_fixed_for_ever() {
        for (key, expected) in [
            ("", [1, 20, 20]),
            ("default", [4, 61, 125]),
            ("default/web", [2, 36, 356]),
            ("kube-system/coredns", [5, 27, 411]),
            ("klusterlet", [5, 22, 854]),
            ("größe/名前", [4, 8, 904]),
        ] {
            assert_eq!([7, 64, 1024].map(|count| partition_of(key, count)), expected, "{key}");
        }
    }
}
