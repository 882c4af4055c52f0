//! The subcommands that ask a program's running replicas: `explain` and `log-level`.

mod answer;
mod command;
mod replicas;

pub(crate) use self::{
    answer::{
        Answer, EXPLAIN_PATH, Explanation, LOG_LEVEL_PATH, POD_UID, Question, SyncSummary, rounded,
    },
    command::Ask,
};
