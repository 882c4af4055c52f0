//! `watchkeep new`. `cargo in-cluster` builds, tests and runs what it writes.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use crate::harness::{Outcome, watchkeep};

const CLONE: &str = env!("CARGO_MANIFEST_DIR");

/// The exit code, and what it says on standard error.
fn new(folder: &Path, arguments: &[&str]) -> Outcome<(Option<i32>, String)> {
    let output = watchkeep().current_dir(folder).arg("new").args(arguments).output()?;
    Ok((output.status.code(), String::from_utf8(output.stderr)?))
}

fn files(folder: &Path) -> Outcome<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        texts.extend(if path.is_dir() { files(&path)? } else { vec![fs::read_to_string(path)?] });
    }
    Ok(texts)
}

#[test]
fn it_writes_at_most_ten_files_under_the_new_name_and_never_over_others() -> Outcome {
    let folder = tempfile::tempdir()?;
    let shop = folder.path().join("web-shop");
    fs::create_dir(&shop)?;
    assert_eq!(new(&shop, &[".", "--git", "https://example.com/a\"b.git"])?.0, Some(0));
    let written = files(&shop)?;
    assert!(written.len() <= 10);
    for left in ["my-operator", "my_operator", "@RUNTIME@", "@TESTKIT@"] {
        assert!(written.iter().all(|text| !text.contains(left)), "{left}");
    }
    let manifest = fs::read_to_string(shop.join("Cargo.toml"))?;
    assert!(
        manifest.contains(r#"name = "web-shop""#)
            && manifest.contains(r#"git = "https://example.com/a\"b.git""#)
    );

    let (code, error) = new(folder.path(), &["web-shop/", "--path", CLONE])?;
    assert!(code == Some(2) && error.contains("not empty"), "{error}");
    assert_eq!(files(&shop)?, written);
    Ok(())
}

/// Each crate that `edges` lead to, with its features.
fn crates(folder: &Path, edges: &str) -> Outcome<BTreeSet<String>> {
    let tree = ["tree", "--offline", "--prefix=none", "--format={p} {f}", "--edges", edges];
    let output = Command::new(env!("CARGO")).current_dir(folder).args(tree).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout)?.replace(" (*)", "");
    Ok(lines.lines().map(String::from).collect())
}

/// Otherwise `cargo build` after `cargo test` would compile that crate again, and all that depend on it.
#[test]
fn the_test_kit_changes_the_features_of_no_crate_that_the_operator_uses() -> Outcome {
    let folder = tempfile::tempdir()?;
    assert_eq!(new(folder.path(), &["shop", "--path", CLONE])?.0, Some(0));
    let shop = folder.path().join("shop");
    // These versions are the ones that are at hand offline.
    fs::copy(Path::new(CLONE).join("Cargo.lock"), shop.join("Cargo.lock"))?;
    let (built, tested) = (crates(&shop, "normal,build")?, crates(&shop, "normal,build,dev")?);
    assert!(tested.iter().any(|line| line.starts_with("watchkeep-testkit ")), "{tested:?}");
    let release = |line: &str| String::from_iter(line.split_inclusive(' ').take(2));
    let shared = BTreeSet::from_iter(built.iter().map(|line| release(line)));
    let differing = built.symmetric_difference(&tested);
    let changed = Vec::from_iter(differing.filter(|line| shared.contains(&release(line))));
    assert!(changed.is_empty(), "{changed:?}");
    Ok(())
}

#[test]
fn a_bad_name_or_source_is_named_and_nothing_is_written() -> Outcome {
    let folder = tempfile::tempdir()?;
    for (arguments, cause) in [
        (&["Web_Shop", "--path", CLONE][..], "\"Web_Shop\""),
        (&["1shop", "--path", CLONE], "begin with a letter"),
        (&["watchkeep", "--path", CLONE], "is taken"),
        (&["shop", "--path", "."], "not a clone"),
        (&["shop", "--git", "git@example.com:a.git"], "ssh://"),
        (&["shop"], "--git"),
        (&["shop", "--path", CLONE, "--git", "file:///a"], "cannot be used with"),
    ] {
        let (code, error) = new(folder.path(), arguments)?;
        assert!(code == Some(2) && error.contains(cause), "{arguments:?}: {error}");
    }
    assert_eq!(fs::read_dir(folder.path())?.count(), 0);
    Ok(())
}
