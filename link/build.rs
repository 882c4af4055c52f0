//! Links the code that an idle controller runs into one place in a release binary.
//!
//! Linux maps at least 64 KiB of a file around each page that is touched, so unused code is resident too if it lies
//! between used functions. A name that is missing from the list costs only memory.

use std::{env, path::Path, process::Command};

const SCRIPT: &str = "link/idle-code.ld";

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    if variable("PROFILE") == "release" && links_with_bundled_lld() {
        println!("cargo::rustc-link-arg-bins=-T{}/{SCRIPT}", variable("CARGO_MANIFEST_DIR"));
    }
}

/// GNU ld takes more than ten minutes over the script, and not every linker can read it.
fn links_with_bundled_lld() -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let chooses_linker = !variable("RUSTC_LINKER").is_empty()
        || flags.contains("fuse-ld")
        || flags.contains("linker");
    let libraries = Command::new(variable("RUSTC")).args(["--print", "target-libdir"]).output();
    let is_bundled = libraries.is_ok_and(|output| {
        Path::new(String::from_utf8_lossy(&output.stdout).trim()).join("../bin/gcc-ld").is_dir()
    });
    variable("TARGET") == "x86_64-unknown-linux-gnu" && is_bundled && !chooses_linker
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
