//! Where the version comes from.

use std::{fs, os::unix::fs::symlink};

use super::fixtures::*;
use crate::harness::Outcome;

const REFUSED: &str = "watchkeep_cluster_operator_version_refused";
/// Each with the character that its refusal names.
const MISTYPED: [(&str, &str); 6] = [
    ("\"4.8.0\"", "\"'"),
    ("RELEASE_VERSION=4.8.0", "'='"),
    ("4.8.0#pinned", "'#'"),
    ("${VERSION}", "'$'"),
    ("4.8 .0", "' '"),
    ("4.8.0\u{200b}", "u{200b}"),
];

#[tokio::test]
async fn an_unset_or_empty_version_is_unknown_and_logged_once() -> Outcome {
    let stage = stage().await?;
    for launch in [stage.launch(), at(&stage, "")] {
        stage.plane.purge(OPERATOR).await?;
        let operator = launch.start().await?;
        converged(&stage, "unknown").await;
        operator.idle_after(1.0).await;
        assert_eq!(operator.log_lines(&["RELEASE_VERSION"]), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_restart_at_a_new_version_moves_no_time() -> Outcome {
    let (operator, stage) = running().await?;
    operator.stop().await?;
    let _operator = at(&stage, "4.8.0").start().await?;
    assert_eq!(converged(&stage, "4.8.0").await["status"], original_status("4.8.0"));
    Ok(())
}

#[tokio::test]
async fn the_version_follows_its_file_also_through_a_swapped_symlink() -> Outcome {
    let (stage, folder) = (stage().await?, tempfile::tempdir()?);
    let path = |name: &str| folder.path().join(name);
    fs::write(path("first"), "\u{feff}4.8.0\r\n")?;
    symlink("first", path("version"))?;
    let launch = at(&stage, "ignored").env("WATCHKEEP_RELEASE_VERSION_FILE", path("version"));
    let operator = launch.start().await?;
    converged(&stage, "4.8.0").await;

    fs::write(path("first"), "4.9.0")?;
    converged(&stage, "4.9.0").await;

    fs::write(path("first"), "two\nlines")?;
    operator.logged(&["WARN", "unexpected", r"\n'", "version"]).await;
    converged(&stage, "4.9.0").await;

    fs::write(path("second"), "5.0.0")?;
    symlink("second", path("next"))?;
    fs::rename(path("next"), path("version"))?;
    converged(&stage, "5.0.0").await;
    Ok(())
}

#[tokio::test]
async fn the_variable_is_trimmed_and_what_cannot_be_a_version_changes_nothing() -> Outcome {
    let stage = stage().await?;
    let operator = at(&stage, " 4.7.0\r\n").start().await?;
    let before = converged(&stage, "4.7.0").await;
    operator.gauge_reads(REFUSED, &[], 0.0).await;
    operator.stop().await?;
    for (typed, cause) in MISTYPED {
        at(&stage, typed).refuses_to_start(&["RELEASE_VERSION: ", cause]).await?;
    }
    assert_eq!(stage.plane.get(OPERATOR, NAME).await?, Some(before));
    Ok(())
}

#[tokio::test]
async fn a_mistyped_file_stops_a_start_and_a_running_process_keeps_its_version() -> Outcome {
    let (stage, file) = (stage().await?, tempfile::NamedTempFile::new()?);
    let launch = || stage.launch().env("WATCHKEEP_RELEASE_VERSION_FILE", file.path());
    let path = file.path().to_string_lossy();
    fs::write(&file, "4.7.0")?;
    let operator = launch().start().await?;
    let before = converged(&stage, "4.7.0").await;
    for (typed, cause) in MISTYPED {
        fs::write(&file, typed)?;
        operator.logged(&["WARN", &path, cause]).await;
        operator.gauge_reads(REFUSED, &[], 1.0).await;
        launch().refuses_to_start(&[&path, cause]).await?;
    }
    assert_eq!(stage.plane.get(OPERATOR, NAME).await?, Some(before));

    fs::write(&file, "4.8.0\n")?;
    converged(&stage, "4.8.0").await;
    operator.gauge_reads(REFUSED, &[], 0.0).await;
    Ok(())
}
