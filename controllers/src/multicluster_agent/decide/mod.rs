//! What to write, as pure functions of what was seen.

pub mod copy;
pub mod heartbeat;
pub mod report;
pub mod view;

#[cfg(test)]
mod tests;
