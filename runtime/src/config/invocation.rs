//! What `flags::parse` learns beside the flags, on its way to the `Settings` inside the program's own type.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::{subcommands::Wired, variables::UnknownVariable};

const ID: &str = "watchkeep-invocation";

#[derive(Clone, Debug, Default)]
pub(crate) struct Invocation {
    pub subcommand: Option<Wired>,
    /// The program's own.
    pub version: Option<String>,
    pub unknown_variables: Vec<UnknownVariable>,
}

impl Invocation {
    pub fn is_offline(&self) -> bool {
        matches!(self.subcommand, Some(Wired::Manifests(_) | Wired::DetachCrds(_)))
    }

    /// Puts this value in the matches of `command` and of its subcommands. clap takes a value only as an argument's
    /// default, so the command line must already have been accepted by the command without that argument.
    pub fn attach_to(self, command: Command) -> Command {
        let value = move |_: &str| Ok::<_, clap::Error>(self.clone());
        command.arg(Arg::new(ID).long(ID).global(true).default_value("").value_parser(value))
    }
}

impl FromArgMatches for Invocation {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        // There is none if the program calls clap itself.
        Ok(matches.try_get_one(ID).ok().flatten().cloned().unwrap_or_default())
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}

/// It declares no flag.
impl Args for Invocation {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
