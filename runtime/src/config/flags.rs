//! Command-line parsing. [`parse`] reads the whole command line; the value parsers are for clap's `value_parser`.

use std::{ffi::OsString, io::Write};

use clap::{
    Arg, ArgAction, Command, CommandFactory, FromArgMatches, Parser, Subcommand,
    builder::BoolishValueParser, error::ErrorKind,
};

pub use super::values::{Address, InvalidValue, defaults, duration, name, namespace, period};
use super::{
    invocation::Invocation, logging::Logging, settings::Settings, subcommands::Wired, variables,
};
use crate::explain::Ask;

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
/// A program with [`Settings`] also gets the subcommands `manifests`, `plan` and `detach-crds`. `T` is then read from
/// the flags after `--`, and the manager's `run` does what the subcommand asks. And it gets `explain` and `log-level`,
/// which ask the running replicas and then end the process, from within this call.
///
/// With `#[command(version)]` on `T`, your crate's version is in `--version`, the log, the metrics and the chart.
///
/// The standard flags mean the same in every program. So if `T` has a flag, a variable or a subcommand with the name
/// of one of ours, the program exits 2 with one line that names it.
///
/// ```no_run
/// use watchkeep::{Logging, Manager, Settings, flags};
///
/// #[derive(clap::Parser)]
/// #[command(version)]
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
    parse_with_version(program, None)
}

/// `version` takes the place of `T`'s.
pub(crate) fn parse_with_version<T: Parser>(program: &str, version: Option<&str>) -> T {
    let arguments = Vec::from_iter(std::env::args_os());
    match try_parse_question::<T>(program, &arguments) {
        Ok(Some(question)) => question.print_and_exit(program),
        Ok(None) => try_parse(program, version, arguments).unwrap_or_else(|error| refuse(&error)),
        Err(error) => refuse(&error),
    }
}

fn refuse(error: &clap::Error) -> ! {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let _ = writeln!(std::io::stderr(), "{}", one_line(error));
    std::process::exit(2)
}

/// `None` unless the first argument is `explain` or `log-level`.
fn try_parse_question<T: Parser>(
    program: &str,
    arguments: &[OsString],
) -> Result<Option<Ask>, clap::Error> {
    let is_asked =
        arguments.get(1).and_then(|first| first.to_str()).is_some_and(Ask::has_subcommand);
    if !is_asked || !has_settings(&T::command()) || find_clash(program, &T::command()).is_some() {
        return Ok(None);
    }
    let matches = Ask::augment_subcommands(Command::new(program.to_owned()))
        .try_get_matches_from(arguments)?;
    Ask::from_arg_matches(&matches).map(Some)
}

/// The command that [`parse`] reads, for completion scripts and manual pages.
pub fn command<T: CommandFactory>(program: &str) -> Command {
    let command = with_go_flag_rules(T::command(), Some(program));
    if !has_settings(&command) {
        return command;
    }
    let had_subcommands = command.has_subcommands();
    let ours = Ask::augment_subcommands(Wired::augment_subcommands(Command::default()));
    let mut command = command.subcommands(ours.get_subcommands().cloned());
    let is_like_version = |arg: &Arg| {
        arg.get_id() == "version"
            || arg.get_long() == Some("version")
            || arg.get_short() == Some('V')
    };
    if command.get_version().is_none() && !command.get_arguments().any(is_like_version) {
        let unknown = concat!("of unknown version, on watchkeep ", env!("CARGO_PKG_VERSION"));
        command = command.display_name(program.to_owned()).version(unknown);
    }
    match had_subcommands {
        true => command,
        false => command.subcommand_negates_reqs(true).disable_help_subcommand(true),
    }
}

fn has_settings(command: &Command) -> bool {
    declares_settings(command) || command.get_subcommands().any(has_settings)
}

fn declares_settings(command: &Command) -> bool {
    command.get_groups().any(|group| group.get_id() == Settings::GROUP)
}

fn is_ours(subcommand: &str) -> bool {
    Wired::has_subcommand(subcommand) || Ask::has_subcommand(subcommand)
}

fn try_parse<T: Parser>(
    program: &str,
    version: Option<&str>,
    arguments: Vec<OsString>,
) -> Result<T, clap::Error> {
    let (own, mut command) = (T::command(), command::<T>(program));
    if let Some(version) = version {
        command = command.version(version.to_owned());
    }
    let version = version.or(own.get_version()).map(String::from);
    if has_settings(&own) {
        if let Some(name) = find_clash(program, &own) {
            let problem = format!("this program must rename its {name}, as watchkeep has one too");
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, problem));
        }
        let is_wired = |word: &OsString| word.to_str().is_some_and(Wired::has_subcommand);
        if arguments.get(1).is_some_and(is_wired) {
            let matches = command.subcommand_negates_reqs(true).try_get_matches_from(arguments)?;
            return parse_for_pods(program, version, Wired::from_arg_matches(&matches)?);
        }
        if arguments.iter().skip(2).any(is_wired) {
            let lenient = command.clone().ignore_errors(true).try_get_matches_from(&arguments)?;
            if let Some(name) = lenient.subcommand_name().filter(|it| Wired::has_subcommand(it)) {
                let advice = format!(
                    "`{name}` comes first, and the Pods' flags last, as in `{name} ... -- FLAGS`"
                );
                return Err(clap::Error::raw(ErrorKind::ArgumentConflict, advice));
            }
        }
    }
    let matches = command.try_get_matches_from_mut(&arguments)?;
    if let Some(name) =
        matches.subcommand_name().filter(|name| has_settings(&own) && Ask::has_subcommand(name))
    {
        let advice = format!("`{name}` comes first, and its flags after it");
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, advice));
    }
    let unknown_variables = variables::unknown(program, &command, &matches);
    let command = Invocation { subcommand: None, version, unknown_variables }
        .attach_to(with_go_flag_rules(own, Some(program)));
    T::from_arg_matches(&command.try_get_matches_from(arguments)?)
}

/// A subcommand, flag or variable of the program's own that has the name of one of ours.
fn find_clash(program: &str, own: &Command) -> Option<String> {
    let mut subcommands = own.get_subcommands().map(Command::get_name);
    if let Some(name) = subcommands.find(|name| is_ours(name)) {
        return Some(format!("subcommand `{name}`"));
    }
    let ours = Vec::from_iter(names(program, &StandardFlags::command()));
    // Each is a command with those above it, whose flags can all be on one command line.
    let mut paths = vec![vec![own]];
    while let Some(path) = paths.pop() {
        let used = Vec::from_iter(path.iter().flat_map(|command| names(program, command)));
        let clash = ours.iter().find(|name| used.iter().filter(|used| used == name).count() > 1);
        if clash.is_some() && path.iter().copied().any(declares_settings) {
            return clash.cloned();
        }
        paths.extend(path.last()?.get_subcommands().map(|below| [&path[..], &[below]].concat()));
    }
    None
}

/// The names that must differ between a command's arguments, as an error shows them.
fn names(program: &str, command: &Command) -> impl Iterator<Item = String> {
    command.get_arguments().flat_map(move |arg| {
        let flags = arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten());
        (flags.map(|long| format!("flag --{long}")))
            .chain(variables::of_arg(program, arg).map(|name| format!("variable {name}")))
            .chain([format!("argument `{}`", arg.get_id())])
    })
}

/// Reads the flags that the Pods will get.
fn parse_for_pods<T: Parser>(
    program: &str,
    version: Option<String>,
    mut subcommand: Wired,
) -> Result<T, clap::Error> {
    let mut variables = Some(program);
    // This shell's variables will not be in the manifests, so there they do not count.
    if let Wired::Manifests(install) = &mut subcommand {
        (install.program, variables) = (program.into(), None);
    }
    let of_pods = || with_go_flag_rules(T::command(), variables).no_binary_name(true);
    let (mut command, flags) = (of_pods(), subcommand.pod_flags());
    command.try_get_matches_from_mut(&*flags).map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => error,
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => command
            .error(ErrorKind::MissingSubcommand, "give the Pods' subcommand and flags after `--`"),
        kind => clap::Error::raw(kind, error.to_string().replacen("error: ", "after `--`: ", 1)),
    })?;
    if !flags.iter().any(|flag| flag.split('=').next() == Some("--leader-elect")) {
        flags.push("--leader-elect".into());
    }
    let flags = flags.clone();
    let invocation =
        Invocation { subcommand: Some(subcommand), version, unknown_variables: Vec::new() };
    T::from_arg_matches(&invocation.attach_to(of_pods()).try_get_matches_from(flags)?)
}

/// `program` is the prefix of the variables, if any are to be read.
fn with_go_flag_rules(command: Command, program: Option<&str>) -> Command {
    command
        .args_override_self(true)
        .mut_args(|arg| go_flag(arg, program))
        .mut_subcommands(|subcommand| with_go_flag_rules(subcommand, program))
}

fn go_flag(arg: Arg, program: Option<&str>) -> Arg {
    if arg.get_long().is_none() {
        return arg;
    }
    let variable = program.and_then(|program| variables::of_arg(program, &arg));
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
        domain: String,
        #[command(flatten)]
        settings: Settings,
    }

    fn parsed<T: Parser>(line: &str) -> Result<T, String> {
        try_parse("own", None, line.split(' ').map(Into::into).collect())
            .map_err(|error| one_line(&error))
    }

    #[test]
    fn a_name_that_clashes_with_ours_is_an_error_that_names_it() {
        #[derive(Debug, Parser)]
        struct Clashing {
            #[arg(long)]
            dry_run: bool,
            #[command(flatten)]
            settings: Settings,
        }
        let error = parsed::<Clashing>("own").unwrap_err();
        assert!(error.contains("must rename its flag --dry-run"), "{error}");

        let (ours, flag) = (StandardFlags::command, |long| Arg::new("own").long(long));
        let sub = |long| Command::new("sub").arg(flag(long));
        for (command, name) in [
            (ours().arg(flag("plan").alias("dry-run")), Some("flag --dry-run")),
            (ours().arg(flag("log-level")), Some("flag --log-level")),
            (ours().arg(flag("namespaces")), Some("variable OWN_NAMESPACES")),
            (ours().arg(flag("plan").env("OWN_DRY_RUN")), Some("variable OWN_DRY_RUN")),
            (ours().arg(Arg::new("context")), Some("argument `context`")),
            (ours().subcommand(Command::new("manifests")), Some("subcommand `manifests`")),
            (ours().subcommand(Command::new("plan")), Some("subcommand `plan`")),
            (ours().subcommand(sub("dry-run")), Some("flag --dry-run")),
            (sub("dry-run").subcommand(ours()), Some("flag --dry-run")),
            (Command::new("own").subcommands([ours(), sub("namespace")]), None),
        ] {
            assert_eq!(find_clash("own", &command).as_deref(), name);
        }
    }

    #[test]
    fn a_program_with_subcommands_or_positional_arguments_gets_manifests_too() {
        #[derive(Debug, Parser)]
        enum Tool {
            Run(Own),
        }
        #[derive(Debug, Parser)]
        struct Positional {
            file: String,
            #[command(flatten)]
            settings: Settings,
        }
        let Tool::Run(own) = parsed("own manifests --only crds -- run --domain a").unwrap();
        assert!(own.settings.invocation.is_offline());
        let Positional { file, settings } = parsed("own manifests --only crds -- a").unwrap();
        assert!(file == "a" && settings.invocation.is_offline());
        assert!(parsed::<Positional>("own a").unwrap().settings.invocation.subcommand.is_none());
    }

    #[test]
    fn no_flag_is_hidden_or_has_a_second_name() {
        for flag in
            ["--watchkeep-invocation=a", "--install-from-manifests={}", "--watchkeep-dry-run"]
        {
            for line in ["own --domain a", "own manifests --only crds -- --domain a"] {
                let error = parsed::<Own>(&format!("{line} {flag}")).unwrap_err();
                assert!(error.contains("unexpected argument"), "{error}");
            }
        }
        assert!(Own::parse_from(["own", "--domain=a", "--dry-run"]).settings.dry_run);
    }

    #[test]
    fn manifests_reads_the_pods_flags_after_two_dashes() {
        let own: Own = parsed("own manifests --namespace ops --image i -- --domain a").unwrap();
        assert!(own.domain == "a" && own.settings.leader_elect);
        assert_eq!(
            *own.settings.invocation.subcommand.unwrap().pod_flags(),
            ["--domain", "a", "--leader-elect"]
        );
        for (line, problem) in [
            ("own manifests --namespace ops --image i", "after `--`: the following required"),
            ("own manifests --namespace ops", "--image"),
            ("own manifests --only crds,workload -n ops -- --domain a", "--image"),
            ("own --namespace ops manifests --image i", "flags last"),
            ("own --domain a plan -n ops", "`plan` comes first"),
            ("own manifests --helm chart -- --domain a", "--image"),
            ("own manifests -n ops --image i -- --dry-rn", "'--dry-rn' found; tip: a similar"),
        ] {
            let error = parsed::<Own>(line).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn the_version_is_the_programs_own_and_never_passes_ours_off_as_that() {
        #[derive(Debug, Parser)]
        #[command(name = "own", version = "1.2.3")]
        struct Versioned {
            #[command(flatten)]
            settings: Settings,
        }
        #[derive(Debug, Parser)]
        struct WithFlag {
            #[arg(long)]
            version: String,
            #[command(flatten)]
            settings: Settings,
        }
        assert_eq!(parsed::<Versioned>("own --version").unwrap_err(), "own 1.2.3");
        let Versioned { settings } = parsed("own plan -n ops").unwrap();
        assert_eq!(settings.invocation.version.as_deref(), Some("1.2.3"));
        let given = try_parse::<Own>("own", Some("4.5.6"), vec!["own".into(), "-V".into()]);
        assert_eq!(one_line(&given.unwrap_err()), "own 4.5.6");
        assert!(parsed::<Own>("own -V").unwrap_err().starts_with("own of unknown version"));
        assert_eq!(parsed::<WithFlag>("own --version 7").unwrap().version, "7");
    }

    #[test]
    fn variables_are_named_after_the_program_and_its_own_flags_still_work() {
        let command = StandardFlags::command()
            .arg(Arg::new("verbose").long("verbose").action(ArgAction::Count))
            .arg(Arg::new("pod").long("pod").env("POD_NAME"));
        let command = with_go_flag_rules(command, Some("web-site"));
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
