//! What the release 0.1.0 (7ac34ae) promised. Add to this suite, and never edit it to pass: see README.md.

mod api;
mod applied;
mod command_line;
mod endpoints;
mod leases;
mod paused;
mod stored;
mod support;

/// The release's examples, byte for byte. They only have to compile.
#[allow(dead_code, deprecated)]
mod examples {
    mod blog;
    mod from_client_go;
    mod from_kube_runtime;
    mod site;
}
