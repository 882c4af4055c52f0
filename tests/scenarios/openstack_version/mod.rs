//! The OpenStackVersion controller. The tests play the control plane's and the node sets' controllers.

pub mod fixtures;
mod images;
mod lifecycle;
mod remembering;
mod updates;
