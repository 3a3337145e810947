//! Finds the binaries under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

static FOLDER: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("MILLRACE_BIN_DIR").map_or_else(build, PathBuf::from));

pub fn millrace_path() -> PathBuf {
    FOLDER.join("millrace")
}

pub fn loadgen_path() -> PathBuf {
    FOLDER.join("loadgen")
}

/// `cargo test` builds only the binaries of a test's own package, so the others could be stale.
fn build() -> PathBuf {
    // TARGET/PROFILE/deps/NAME-HASH
    let test = env::current_exe().expect("the test knows its path");
    let folder = test.ancestors().nth(2).expect("the test lies in a profile's folder");
    let test_name = test.file_name().and_then(|name| name.to_str()?.rsplit_once('-')).expect("NAME-HASH").0;
    let profile = folder.file_name().expect("a profile's folder has a name");

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // Naming this test selects the features that it was built with, so that the libraries are reused.
    cargo.args(["build", "--workspace", "--bins", "--test", test_name]);
    cargo.arg("--target-dir").arg(folder.parent().expect("a profile's folder has a parent"));
    if profile != "debug" {
        cargo.arg("--profile").arg(profile);
    }
    // Build scripts that watch these variables would run again.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().expect("cargo starts");
    assert!(
        output.status.success(),
        "building the binaries failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    folder.to_owned()
}
