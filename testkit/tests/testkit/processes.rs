use std::{os::unix::process::ExitStatusExt, process::Command, time::Duration};

use watchkeep_testkit::{DEADLINE, Error, Process, Signal, ensure_eq, eventually};

use crate::Outcome;

#[tokio::test]
async fn signals_reach_the_program_itself_and_its_status_and_output_come_back() -> Outcome {
    let script = "trap 'echo bye >&2; exit 3' TERM; echo $$ $WORD; while :; do sleep 0.05; done";
    let process = Process::spawn(Command::new("sh").args(["-c", script]).env("WORD", "hi"))?;
    let greeting = format!("{} hi\n", process.pid());
    eventually("it greets", async || {
        ensure_eq!(process.output(), greeting);
        Ok(())
    })
    .await;

    process.signal(Signal::Stop)?;
    process.signal(Signal::Term)?;
    assert!(matches!(process.wait(Duration::from_millis(200)).await, Err(Error::Timeout { .. })));
    process.signal(Signal::Cont)?;
    assert_eq!(process.wait(DEADLINE).await?.code(), Some(3));
    assert_eq!(process.output(), format!("{greeting}bye\n"));
    assert_eq!(process.output_from(greeting.len() as u64)?, b"bye\n");
    assert!(matches!(process.signal(Signal::Kill), Err(Error::Exited { .. })));
    Ok(())
}

#[tokio::test]
async fn a_death_by_signal_is_reported_as_one() -> Outcome {
    let process = Process::spawn(Command::new("sleep").arg("600"))?;
    process.ensure_running()?;
    process.signal(Signal::Kill)?;
    assert_eq!(process.wait(DEADLINE).await?.signal(), Some(9));
    Ok(())
}

#[test]
fn a_missing_program_is_named() {
    let error = Process::spawn(&mut Command::new("no-such-program")).unwrap_err();
    assert_eq!(error.to_string(), "cannot start no-such-program");
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
    assert!(cause.is_some_and(|cause: &std::io::Error| cause.raw_os_error().is_some()));
}
