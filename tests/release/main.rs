//! What the releases 7ac34ae and 8434960 promised. Add to this suite, and never edit it to pass: see README.md.

mod applied;
mod command_line;
mod endpoints;
mod leases;
mod paused;
mod shop;
mod stored;
mod support;
mod upgraded;
