//! Runs the `console` blocks of the tutorial, and compares what they print.

use std::process::Command;

use millrace_tests::{Broker, millrace_path};

use crate::terminal::{Running, squeezed};

/// The tutorial's broker has the default port, and the test's has a free one.
const PRELUDE: &str = r#"
exec 2>&1
set -o pipefail
millrace() {
  if [[ $1 == dump-log ]]; then "$BINARY" "$@"; else "$BINARY" "$@" --bootstrap-server "$ADDRESS"; fi
}
"#;

/// Each command with its output.
fn steps(page: &str) -> Vec<(String, String)> {
    let mut steps: Vec<(String, String)> = Vec::new();
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    for line in blocks.flat_map(str::lines) {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some(command), _) => steps.push((command.to_owned(), String::new())),
            (None, Some((command, _))) if command.ends_with(['\\', '|']) => *command += &format!("\n{line}"),
            (None, last) => last.expect("a block starts with a command").1 += &format!("{line}\n"),
        }
    }
    steps
}

/// `...` stands for any text.
fn matches(expected: &str, printed: &str) -> bool {
    let Some((start, rest)) = expected.split_once("...") else { return expected == printed };
    printed.strip_prefix(start).is_some_and(|tail| {
        (0..=tail.len()).filter_map(|skipped| tail.get(skipped..)).any(|tail| matches(rest, tail))
    })
}

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    let broker = Broker::setup().unset("log.dirs").start();
    let steps = steps(include_str!("../../../docs/tutorial.md"));
    assert!(steps.len() > 20);
    for (command, expected) in steps {
        let mut shell = Command::new("bash");
        shell.arg("-c").arg(format!("{PRELUDE}{command}")).current_dir(broker.home());
        shell.env("BINARY", millrace_path()).env("ADDRESS", broker.address());
        let ended = Running::start(shell).wait();
        let (expected, printed) = (squeezed(&expected), squeezed(&ended.text()));
        let agrees =
            expected.len() == printed.len() && expected.iter().zip(&printed).all(|(a, b)| matches(a, b));
        assert!(agrees && ended.status.success(), "$ {command}\n{}{}", ended.text(), ended.status);
    }
}
