//! The examples in the manual and in `--help` work as they are shown.

use crate::folder::{Folder, repository};

#[test]
fn the_manual_shows_real_output() {
    for page in ["docs/files.md", "docs/tuning.md"] {
        let (folder, text) =
            (Folder::with_samples(), std::fs::read_to_string(repository().join(page)).unwrap());
        let blocks = text.split("```console").skip(1).map(|rest| rest.split_once("\n```").unwrap().0);
        let examples: Vec<&str> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
        assert!(!examples.is_empty());
        for example in examples {
            let (line, shown) = example.split_once('\n').unwrap_or((example, ""));
            assert_eq!(folder.ok(line).trim_end(), shown, "{page}: {line}");
        }
    }
}

#[test]
fn the_examples_in_the_help_run() {
    for command in ["join", "hierarchy", "tune"] {
        let folder = Folder::with_samples();
        let help = folder.ok(&format!("keyweld {command} --help"));
        let examples =
            help.split_once("Examples:").unwrap().1.lines().filter(|line| line.starts_with("    "));
        assert!(examples.clone().count() >= 2);
        examples.for_each(|line| drop(folder.ok(line)));
    }
}
