mod faults;
pub mod fixtures;
mod status;
mod version;
