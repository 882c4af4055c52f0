//! Reads a program's flags as Kubernetes components do.

use std::io::Write;

use clap::{Arg, ArgAction, Command, Parser, builder::BoolishValueParser, error::ErrorKind};

use super::{Logging, Settings, variables};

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
    let mut command = with_go_flag_rules(T::command(), program);
    let matches = command.try_get_matches_from_mut(std::env::args_os());
    let matches = matches.inspect(|matches| variables::note_unknown(program, &command, matches));
    matches.and_then(|matches| T::from_arg_matches(&matches)).unwrap_or_else(|error| {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let _ = writeln!(std::io::stderr(), "{}", one_line(&error));
        std::process::exit(2)
    })
}

fn with_go_flag_rules(command: Command, program: &str) -> Command {
    command
        .args_override_self(true)
        .mut_args(|arg| go_flag(arg, program))
        .mut_subcommands(|subcommand| with_go_flag_rules(subcommand, program))
}

fn go_flag(arg: Arg, program: &str) -> Arg {
    let Some(long) = arg.get_long() else { return arg };
    let variable = variables::of_flag(program, long);
    // A manifest's `value: ""` means "not set".
    let is_blank = std::env::var_os(&variable).is_some_and(|value| value.is_empty());
    let gets_none = is_blank || arg.get_env().is_some();
    let arg = if gets_none { arg } else { arg.env(variable).hide_env_values(true) };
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
    Vec::from_iter(cause.filter(|line| !line.is_empty())).join(" ").replace(" tip: ", "; tip: ")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn variables_are_named_after_the_program_and_its_own_flags_still_work() {
        let command = StandardFlags::command()
            .arg(Arg::new("verbose").long("verbose").action(ArgAction::Count))
            .arg(Arg::new("pod").long("pod").env("POD_NAME"));
        let command = with_go_flag_rules(command, "web-site");
        let variables =
            Vec::from_iter(command.get_arguments().filter_map(|a| a.get_env()?.to_str()));
        assert!(variables.contains(&"WEB_SITE_LEADER_ELECT") && variables.contains(&"POD_NAME"));

        let flags = ["web-site", "--verbose", "--leader-elect", "--leader-elect=false"];
        let matches = command.try_get_matches_from(flags).unwrap();
        assert_eq!((matches.get_count("verbose"), matches.get_flag("leader_elect")), (1, false));
    }
}
