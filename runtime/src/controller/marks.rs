//! The annotations by which an administrator pauses one object, or turns on its debug logs.

use kube::core::ObjectMeta;

const PAUSED: &str = "watchkeep/paused";
const DEBUG: &str = "watchkeep/debug";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Marks {
    /// Never true of an object that is being deleted.
    pub is_paused: bool,
    pub is_debugged: bool,
}

impl Marks {
    pub fn of(meta: &ObjectMeta) -> Self {
        // Whoever sets one means to turn it on, however they word that.
        let is_on = |name| {
            let value = meta.annotations.as_ref().and_then(|all| all.get(name));
            let is_off = |value: &str| {
                ["false", "no", "off", "0"].iter().any(|off| value.trim().eq_ignore_ascii_case(off))
            };
            value.is_some_and(|value| !is_off(value))
        };
        Self {
            is_paused: is_on(PAUSED) && meta.deletion_timestamp.is_none(),
            is_debugged: is_on(DEBUG),
        }
    }
}
