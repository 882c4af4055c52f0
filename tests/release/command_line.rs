//! The binary's subcommands, flags, defaults and variables.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use watchkeep_testkit::{Check, ensure, parse_yaml};

use crate::support::{ALL_CONTROLLERS, ensure_keeps, printed, recorded, watchkeep};

#[derive(Deserialize)]
struct Flag {
    variable: String,
    default: Option<String>,
    /// Values that the release took.
    accepts: Vec<String>,
}

/// Each subcommand's flags.
fn flags() -> Check<BTreeMap<String, BTreeMap<String, Flag>>> {
    recorded("flags.json")
}

/// What the help says of one flag, on one line.
fn entry(help: &str, flag: &str) -> Option<String> {
    // A description is indented further than a flag, and may begin with a flag's name too.
    let begins_entry = |line: &str| line.starts_with("      --") || line.starts_with("  -");
    let names_it = |line: &str| line.split([' ', '[']).find(|w| w.starts_with("--")) == Some(flag);
    let mut lines = help.lines().skip_while(|line| !(begins_entry(line) && names_it(line)));
    let lines = [lines.next()?].into_iter().chain(lines.take_while(|line| !begins_entry(line)));
    Some(Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" "))
}

#[test]
fn each_flag_keeps_its_variable_and_its_default() -> Check {
    for (subcommand, flags) in flags()? {
        let help = printed(watchkeep().args([&subcommand, "--help"]))?;
        for (name, Flag { variable, default, .. }) in flags {
            let entry = entry(&help, &name).ok_or(format!("{subcommand} has no {name}"))?;
            ensure!(entry.contains(&format!("[env: {variable}]")), "{variable}: {entry}");
            let shown = entry.split_once("[default: ").and_then(|(_, rest)| rest.split_once(']'));
            assert_eq!(shown.map(|(value, _)| value), default.as_deref(), "{subcommand} {name}");
        }
    }
    Ok(())
}

#[test]
fn each_flag_takes_the_values_that_it_took() -> Check {
    for (subcommand, flags) in flags()? {
        for (name, flag) in flags {
            for value in flag.accepts {
                // Values are checked from left to right, and `--help` ends the run after that.
                printed(watchkeep().args([&subcommand, &format!("{name}={value}"), "--help"]))?;
            }
        }
    }
    let refused = watchkeep().args(["run", "--sync-timeout=soon", "--help"]).output()?;
    assert_eq!(refused.status.code(), Some(2), "`--help` hides a bad value");
    Ok(())
}

#[test]
fn a_flag_wins_over_its_variable_and_an_empty_variable_is_unset() -> Check {
    for (variable, flags, namespace) in
        [("one", &[][..], "one"), ("one", &["--namespace", "two"], "two"), ("", &[], "watchkeep")]
    {
        let mut rbac = watchkeep();
        rbac.args(["rbac", "klusterlet"]).args(flags).env("WATCHKEEP_NAMESPACE", variable);
        let binding = json!([{"subjects": [{"name": "watchkeep", "namespace": namespace}]}]);
        ensure_keeps(&parse_yaml(&printed(&mut rbac)?)?.into(), &binding)?;
    }
    Ok(())
}

#[test]
fn crds_and_rbac_print_objects_of_the_same_names() -> Check {
    for (line, names) in recorded::<BTreeMap<String, Value>>("printed.json")? {
        let objects = parse_yaml(&printed(watchkeep().args(line.split(' ')))?)?;
        ensure_keeps(&objects.into(), &names).map_err(|loss| format!("{line}:{loss}"))?;
    }
    Ok(())
}

#[test]
fn it_prints_its_version_and_each_shells_completions() -> Check {
    for flag in ["-V", "--version"] {
        assert!(printed(watchkeep().arg(flag))?.starts_with("watchkeep "));
    }
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(printed(watchkeep().args(["completions", shell]))?.contains("leader-elect"));
    }
    Ok(())
}

#[test]
fn a_bad_command_line_exits_2() -> Check {
    for line in [&["run"][..], &["run", "--controllers=none"], &["rbac", ALL_CONTROLLERS, "--no"]] {
        assert_eq!(watchkeep().args(line).output()?.status.code(), Some(2), "{line:?}");
    }
    Ok(())
}
