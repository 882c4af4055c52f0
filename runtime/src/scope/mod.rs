//! Informers, controllers and tasks that start and end with an item.

mod handle;
mod items;
mod keeper;
mod kinds;
mod kubeconfigs;
mod report;
mod set;
mod slots;

pub use self::{handle::Scope, items::Items};
pub(crate) use self::{
    report::{ScopeReports, State},
    set::{Example, ScopeSet},
};
