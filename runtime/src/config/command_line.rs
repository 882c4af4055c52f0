//! Reads a program's flags as Kubernetes components do.

use std::{ffi::OsString, io::Write};

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, CommandFactory, FromArgMatches, Parser,
    builder::BoolishValueParser, error::ErrorKind,
};

use super::{Install, Logging, Settings, variables};

const MANIFESTS: &str = "manifests";
/// Begins the id of each flag of ours that gives way to a program's own flag of its name.
const PREFIX: &str = "watchkeep-";

#[derive(Parser)]
pub(crate) struct StandardFlags {
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub logging: Logging,
}

/// Parses the process's arguments. `--help` exits 0, and a bad flag exits 2 with one line that names it.
///
/// Each flag can also be set by an environment variable prefixed with `program`, such as `SITE_LEADER_ELECT`. An empty
/// variable counts as unset, and one that has the prefix but matches no flag is logged when the manager is built. A
/// boolean flag takes `=true` and `=false`, as in Go. If a single-valued flag is repeated, the last wins.
///
/// If `T` has a flag of its own with the name of `--dry-run`, `--namespace`, `--partitions` or one for TLS or webhooks, ours keeps a
/// prefix, as in `--watchkeep-dry-run`. So it does if you call clap yourself.
///
/// A program with [`Settings`] also gets the subcommand `manifests`, unless it has one or takes positional arguments.
/// `T` is then read from the flags after `--`, and the manager is [offline](crate::Manager::is_offline).
///
/// ```no_run
/// use watchkeep::{Logging, Manager, Settings, flags};
///
/// #[derive(clap::Parser)]
/// struct Flags {
///     /// The domain under which sites are published
///     #[arg(long)]
///     domain: String,
///     #[command(flatten)]
///     settings: Settings,
///     #[command(flatten)]
///     logging: Logging,
/// }
///
/// # async fn example() -> watchkeep::Result<()> {
/// let Flags { domain, settings, logging } = flags::parse("site");
/// logging.init()?;
/// let manager = Manager::builder(settings).name("site").build().await?;
/// # Ok(()) }
/// ```
pub fn parse<T: Parser>(program: &str) -> T {
    try_parse(program, Vec::from_iter(std::env::args_os())).unwrap_or_else(|error| {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let _ = writeln!(std::io::stderr(), "{}", one_line(&error));
        std::process::exit(2)
    })
}

/// The command that [`parse`] reads, for completion scripts and manual pages.
pub fn command<T: CommandFactory>(program: &str) -> Command {
    let command = with_go_flag_rules(T::command(), Some(program), &[]);
    if !gets_manifests(&command) {
        return command;
    }
    let had_subcommands = command.has_subcommands();
    let command =
        command.subcommand(Install::augment_args(Command::new(MANIFESTS)).args_override_self(true));
    match had_subcommands {
        true => command,
        false => command.subcommand_negates_reqs(true).disable_help_subcommand(true),
    }
}

fn gets_manifests(command: &Command) -> bool {
    fn has_settings(command: &Command) -> bool {
        command.get_arguments().any(|arg| arg.get_id() == Install::FLAG)
            || command.get_subcommands().any(has_settings)
    }
    has_settings(command)
        && command.find_subcommand(MANIFESTS).is_none()
        && command.get_positionals().next().is_none()
        && !command.is_allow_external_subcommands_set()
}

fn try_parse<T: Parser>(program: &str, arguments: Vec<OsString>) -> Result<T, clap::Error> {
    let mut command = command::<T>(program);
    let is_ours = |name: &str| name == MANIFESTS && gets_manifests(&T::command());
    if arguments.iter().skip(2).any(|argument| argument == MANIFESTS) {
        let lenient = command.clone().ignore_errors(true).try_get_matches_from(&arguments)?;
        if arguments[1] != MANIFESTS && lenient.subcommand_name().is_some_and(is_ours) {
            let advice =
                "`manifests` comes first, and the Pods' flags last, as in `manifests ... -- FLAGS`";
            return Err(command.error(ErrorKind::ArgumentConflict, advice));
        }
    }
    let matches = command.try_get_matches_from_mut(&arguments)?;
    match matches.subcommand().filter(|(name, _)| is_ours(name)) {
        Some((_, install)) => parse_for_pods(program, install),
        None => {
            variables::note_unknown(program, &command, &matches);
            T::from_arg_matches(&matches)
        }
    }
}

/// Reads the flags that the Pods will get. This shell's variables will not be theirs, so they do not count.
fn parse_for_pods<T: Parser>(program: &str, install: &ArgMatches) -> Result<T, clap::Error> {
    let mut install = Install { program: program.into(), ..Install::from_arg_matches(install)? };
    let mut command = with_go_flag_rules(T::command(), None, &[]).no_binary_name(true);
    command.try_get_matches_from_mut(&install.arguments).map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => error,
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => command
            .error(ErrorKind::MissingSubcommand, "give the Pods' subcommand and flags after `--`"),
        kind => clap::Error::raw(kind, error.to_string().replacen("error: ", "after `--`: ", 1)),
    })?;
    if !install.arguments.iter().any(|flag| flag.split('=').next() == Some("--leader-elect")) {
        install.arguments.push("--leader-elect".into());
    }
    let arguments = install.arguments.iter().cloned().chain([install.to_flag()]);
    T::from_arg_matches(&command.try_get_matches_from(arguments)?)
}

/// `program` is the prefix of the variables, if any are to be read. `outer` are the flags of the commands above.
fn with_go_flag_rules(command: Command, program: Option<&str>, outer: &[String]) -> Command {
    let names = command
        .get_arguments()
        .flat_map(|arg| arg.get_all_aliases().into_iter().flatten().chain(arg.get_long()));
    let taken = Vec::from_iter(names.map(String::from).chain(outer.iter().cloned()));
    command
        .args_override_self(true)
        .mut_args(|arg| go_flag(without_prefix(arg, &taken), program))
        .mut_subcommands(|subcommand| with_go_flag_rules(subcommand, program, &taken))
}

fn without_prefix(arg: Arg, taken: &[String]) -> Arg {
    match arg.get_id().as_str().strip_prefix(PREFIX).map(String::from) {
        Some(plain) if !taken.contains(&plain) => arg.long(plain),
        _ => arg,
    }
}

fn go_flag(arg: Arg, program: Option<&str>) -> Arg {
    let Some(long) = arg.get_long().filter(|long| *long != Install::FLAG) else { return arg };
    // Manifests often set `PROGRAM_NAMESPACE` to the Pod's own, which must not confine it.
    let plural = if arg.get_id() == "watchkeep-namespace" { "s" } else { "" };
    let variable = program.map(|program| variables::of_flag(program, &format!("{long}{plural}")));
    // A manifest's `value: ""` means "not set".
    let is_blank =
        |variable: &String| std::env::var_os(variable).is_some_and(|value| value.is_empty());
    let arg = match variable.filter(|variable| !is_blank(variable) && arg.get_env().is_none()) {
        Some(variable) => arg.env(variable).hide_env_values(true),
        None => arg,
    };
    match arg.get_action() {
        ArgAction::SetTrue => arg
            .action(ArgAction::Set)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_value("false")
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new()),
        action if action.takes_values() => arg.allow_negative_numbers(true),
        _ => arg,
    }
}

fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.lines().map(str::trim);
    let cause =
        lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    // That tip is for a value that begins with a dash, and misleads after a mistyped flag.
    Vec::from_iter(cause.filter(|line| !line.is_empty() && !line.starts_with("tip: to pass")))
        .join(" ")
        .replace(" tip: ", "; tip: ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Parser)]
    struct Own {
        #[arg(long)]
        namespace: String,
        #[command(flatten)]
        settings: Settings,
    }

    fn parsed(line: &str) -> Result<Own, String> {
        try_parse("own", line.split(' ').map(Into::into).collect())
            .map_err(|error| one_line(&error))
    }

    #[test]
    fn a_programs_own_flag_keeps_its_name_and_ours_its_prefix() {
        let own = parsed("own --namespace a --watchkeep-namespace b,c --dry-run").unwrap();
        assert_eq!((&*own.namespace, own.settings.dry_run), ("a", true));
        assert_eq!(own.settings.namespaces, ["b", "c"]);
        assert!(Own::parse_from(["own", "--namespace=a"]).settings.namespaces.is_empty());
    }

    #[test]
    fn manifests_reads_the_pods_flags_after_two_dashes() {
        let own = parsed("own manifests --namespace ops --image i -- --namespace a").unwrap();
        assert!(own.namespace == "a" && own.settings.leader_elect);
        assert_eq!(own.settings.install.unwrap().arguments, ["--namespace", "a", "--leader-elect"]);
        for (line, problem) in [
            ("own manifests --namespace ops --image i", "after `--`: the following required"),
            ("own manifests --namespace ops", "--image"),
            ("own manifests --only crds,workload -n ops -- --namespace a", "--image"),
            ("own --namespace ops manifests --image i", "flags last"),
            ("own manifests -n ops --image i -- --dry-rn", "'--dry-rn' found; tip: a similar"),
        ] {
            let error = parsed(line).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn variables_are_named_after_the_program_and_its_own_flags_still_work() {
        let command = StandardFlags::command()
            .arg(Arg::new("verbose").long("verbose").action(ArgAction::Count))
            .arg(Arg::new("pod").long("pod").env("POD_NAME"));
        let command = with_go_flag_rules(command, Some("web-site"), &[]);
        let variables =
            Vec::from_iter(command.get_arguments().filter_map(|a| a.get_env()?.to_str()));
        assert!(variables.contains(&"WEB_SITE_LEADER_ELECT") && variables.contains(&"POD_NAME"));
        assert!(
            variables.contains(&"WEB_SITE_NAMESPACES")
                && !variables.contains(&"WEB_SITE_NAMESPACE")
        );

        let flags = ["web-site", "--verbose", "--leader-elect", "--leader-elect=false"];
        let matches = command.try_get_matches_from(flags).unwrap();
        assert_eq!((matches.get_count("verbose"), matches.get_flag("leader_elect")), (1, false));
    }
}
