//! Names the flags' environment variables, and finds those that have the program's prefix but match no flag.

use clap::{Arg, ArgMatches, Command};

#[derive(Clone, Debug)]
pub(crate) struct UnknownVariable {
    pub name: String,
    /// The most similar variable that matches a flag.
    pub nearest: Option<String>,
}

pub(crate) fn of_flag(program: &str, flag: &str) -> String {
    format!("{program}_{flag}").to_uppercase().replace(['-', '.'], "_")
}

pub(super) fn of_arg(program: &str, arg: &Arg) -> Option<String> {
    match (arg.get_env(), arg.get_long()) {
        (Some(own), _) => Some(own.to_string_lossy().into()),
        // Manifests often set `PROGRAM_NAMESPACE` to the Pod's own, which must not confine it.
        (None, Some("namespace")) if arg.get_id() == "namespaces" => {
            Some(of_flag(program, "namespaces"))
        }
        (None, long) => Some(of_flag(program, long?)),
    }
}

pub(super) fn unknown(
    program: &str,
    command: &Command,
    matches: &ArgMatches,
) -> Vec<UnknownVariable> {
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
        UnknownVariable { name, nearest: nearest.cloned() }
    };
    unknown.map(with_nearest).collect()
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
