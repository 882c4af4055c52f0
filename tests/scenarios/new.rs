//! `watchkeep new`. `cargo in-cluster` builds, tests and runs what it writes.

use std::{fs, path::Path};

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
