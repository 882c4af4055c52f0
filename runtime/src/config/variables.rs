//! Finds environment variables that have the program's prefix but match none of its flags.

use clap::{ArgMatches, Command};
use parking_lot::Mutex;

/// Each unknown variable and the most similar known one, kept until logging has been set up.
static UNKNOWN: Mutex<Vec<(String, Option<String>)>> = Mutex::new(Vec::new());

pub(crate) fn of_flag(program: &str, flag: &str) -> String {
    format!("{program}_{flag}").to_uppercase().replace(['-', '.'], "_")
}

pub(crate) fn note_unknown(program: &str, command: &Command, matches: &ArgMatches) {
    let (prefix, known) = (of_flag(program, ""), known(command, matches));
    let unknown = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok().filter(|name| !known.contains(name))?;
        let is_ours = name.to_uppercase().starts_with(&prefix) && !value.is_empty();
        let is_injected = describes_a_service(&name, &value.to_string_lossy());
        (is_ours && !is_injected).then_some(name)
    });
    let with_nearest = |name: String| {
        let typed = name.to_uppercase();
        let nearest = known.iter().min_by_key(|known| strsim::damerau_levenshtein(known, &typed));
        (name, nearest.cloned())
    };
    *UNKNOWN.lock() = unknown.map(with_nearest).collect();
}

pub(crate) fn log_unknown() {
    for (variable, nearest) in std::mem::take(&mut *UNKNOWN.lock()) {
        tracing::warn!(variable, nearest, "this variable matches no flag");
    }
}

/// The variables of the command and of the subcommands that were chosen.
fn known(command: &Command, matches: &ArgMatches) -> Vec<String> {
    let own = command.get_arguments().filter_map(|flag| Some(flag.get_env()?.to_str()?.to_owned()));
    let chosen =
        matches.subcommand().and_then(|(name, m)| Some(known(command.find_subcommand(name)?, m)));
    own.chain(chosen.into_iter().flatten()).collect()
}

/// Kubernetes sets such variables for each Service in the Pod's namespace.
fn describes_a_service(name: &str, value: &str) -> bool {
    let is_numbered_port = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.ends_with("_PORT") && value.contains("://"))
        || name.split("_PORT_").skip(1).any(is_numbered_port)
}
