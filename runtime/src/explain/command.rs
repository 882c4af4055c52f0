//! The command line's side of `explain` and `log-level`.

use std::{
    fmt::Write as _,
    io::{Write as _, stderr, stdout},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, Subcommand};
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::{Instant, timeout_at};
use tracing::level_filters::LevelFilter;
use watchkeep_client::{Client, Key, Limits, Selector, kubeconfig};

use super::{
    Answer, EXPLAIN_PATH, LOG_LEVEL_PATH,
    answer::escaped,
    replicas::{self, Replica},
};
use crate::Result;

/// Once a replica has said that it serves the key, the others get this long. So one that hangs holds nothing up.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub(crate) enum Ask {
    /// Ask the running replicas what they have done about one object, and what it waits for
    Explain {
        /// The object, such as site/shop. For a controller with keys of its own, CONTROLLER/KEY
        #[arg(value_name = "KIND/NAME", value_parser = object)]
        object: (String, String),
        /// The object's namespace. Default: the context's
        #[arg(long, short, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        namespace: Option<String>,
        #[command(flatten)]
        operator: Operator,
    },
    /// Change the log level of the running replicas, until they restart
    LogLevel {
        /// error, warn, info, debug or trace
        level: LevelFilter,
        #[command(flatten)]
        operator: Operator,
    },
}

#[derive(Args)]
pub(crate) struct Operator {
    /// The namespace of this program's Pods. Default: any
    #[arg(long, value_name = "NAMESPACE")]
    operator_namespace: Option<String>,
    /// Their labels. Default: app.kubernetes.io/name is the program's name
    #[arg(long, value_name = "SELECTOR")]
    operator_selector: Option<Selector>,
    /// The kubeconfig. Default: those in KUBECONFIG, then the home folder's
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context. Default: its current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

fn object(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
    parts
        .map(|(kind, name)| (kind.into(), name.into()))
        .ok_or("expected KIND/NAME, such as site/shop")
}

impl Operator {
    /// Also returns the context's namespace.
    async fn replicas(&self, program: &str) -> Result<(Vec<Replica>, String)> {
        let config = kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        let client = Client::builder(Limits::default()).connect(config)?;
        let labels = match &self.operator_selector {
            Some(labels) => labels.clone(),
            None => format!("app.kubernetes.io/name={program}").parse()?,
        };
        let found =
            replicas::find(&client.to_kube(), self.operator_namespace.as_deref(), &labels).await?;
        Ok((found, client.default_namespace().into()))
    }
}

impl Ask {
    pub fn print_and_exit(self, program: &str) -> ! {
        let ask = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(self.run(program))
        };
        // The caller may be inside a runtime, where no other can be started.
        let outcome = std::thread::scope(|scope| scope.spawn(ask).join());
        // A reader that stops early, as `head` does, is no failure.
        let (code, _) = match outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(text) => (0, stdout().write_all(text.as_bytes())),
            Err(error) => (1, writeln!(stderr(), "error: {}", error.to_string().trim_end())),
        };
        std::process::exit(code)
    }

    /// Returns what to print.
    async fn run(self, program: &str) -> Result<String> {
        match self {
            Self::Explain { object: (kind, name), namespace, operator } => {
                let (replicas, default) = operator.replicas(program).await?;
                let parts = [&kind, namespace.as_ref().unwrap_or(&default), &name];
                let parts =
                    parts.map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string());
                let path = format!("{EXPLAIN_PATH}/{}", parts.join("/"));
                explanation(&kind, gather(&replicas, &path).await)
            }
            Self::LogLevel { level, operator } => {
                let (replicas, _) = operator.replicas(program).await?;
                let path = format!("{LOG_LEVEL_PATH}/{level}");
                let answers = join_all(replicas.iter().map(|it| it.ask(Method::PUT, &path))).await;
                let lines =
                    replicas.iter().zip(&answers).map(
                        |(Replica { key, .. }, answer)| match answer {
                            Ok(_) => format!("{key} now logs at {level}\n"),
                            Err(error) => {
                                format!("{key} is unchanged: {}\n", escaped(&error.to_string()))
                            }
                        },
                    );
                let lines = String::from_iter(lines);
                if answers.iter().all(Result::is_ok) { Ok(lines) } else { Err(lines.into()) }
            }
        }
    }
}

async fn gather(replicas: &[Replica], path: &str) -> Vec<(Key, Result<Answer>)> {
    let ask = async |replica: &Replica| {
        Ok(serde_json::from_slice(&replica.ask(Method::GET, path).await?)?)
    };
    let mut asked = FuturesUnordered::from_iter(
        replicas.iter().map(async |it| (it.key.clone(), ask(it).await)),
    );
    let mut answers = Vec::<(Key, Result<Answer>)>::new();
    while let Some(answer) = asked.next().await {
        let serves = answer.1.iter().flat_map(|it: &Answer| &it.explanations).any(|it| it.serves);
        answers.push(answer);
        if serves {
            let end = Instant::now() + GRACE;
            while let Ok(Some(answer)) = timeout_at(end, asked.next()).await {
                answers.push(answer);
            }
            break;
        }
    }
    answers.sort_by(|one, other| one.0.cmp(&other.0));
    answers
}

/// The replicas that serve the key or, if none does, what each has to say. That is an error.
fn explanation(kind: &str, answers: Vec<(Key, Result<Answer>)>) -> Result<String> {
    let (mut serving, mut others, mut known) = (String::new(), String::new(), Vec::new());
    for (pod, answer) in answers {
        let Ok(answer) = answer.inspect_err(|error| {
            others += &format!("{pod} could not be asked: {}\n", escaped(&error.to_string()));
        }) else {
            continue;
        };
        known.extend(answer.known);
        for explanation in answer.explanations {
            let controller = escaped(&explanation.controller);
            match explanation.serves {
                true => write!(serving, "Served by {pod}, controller {controller}\n{explanation}")?,
                false => write!(others, "{pod}, controller {controller}\n{explanation}")?,
            }
        }
    }
    if !serving.is_empty() {
        return Ok(serving);
    }
    known.sort();
    known.dedup();
    Err(match &*others {
        "" => format!(
            "no controller has {kind:?} as its kind or name; there are {}",
            escaped(&known.join(", "))
        ),
        _ => format!("no replica has said that it serves this key\n{others}"),
    }
    .into())
}
