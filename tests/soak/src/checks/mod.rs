//! What is judged besides the objects.

pub mod leadership;
pub mod leaks;
pub mod log;
pub mod queues;
