//! What the release 0.1.0 (7ac34ae) promised. Add to this suite, and never edit it to pass: see README.md.

mod applied;
mod command_line;
mod endpoints;
mod leases;
mod paused;
mod stored;
mod support;
