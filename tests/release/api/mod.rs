//! The libraries' public items. Nothing here runs: the test is that it compiles.
//!
//! Each function has a released signature, bounds included, and passes its arguments on. So a
//! signature may become more general, and not less.

// A new lint or a deprecation breaks no user, and must not force an edit here.
#![allow(warnings, clippy::all)]

mod controllers;
mod implementors;
mod informer;
mod re_exports;
mod runtime;
mod testkit;
mod workqueue;
