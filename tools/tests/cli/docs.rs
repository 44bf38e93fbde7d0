//! The examples in the README, in the manual and in `--help` work as they are shown.

use crate::folder::{Folder, repository};

fn read(page: &str) -> String {
    std::fs::read_to_string(repository().join(page)).unwrap()
}

#[test]
fn the_manual_shows_real_output() {
    for page in ["docs/files.md", "docs/tuning.md"] {
        let (folder, text) = (Folder::with_samples(), read(page));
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
fn the_settings_file_in_the_manual_is_used() {
    let (folder, page) = (Folder::with_samples(), read("docs/tuning.md"));
    folder.write("s.toml", page.split_once("```toml").unwrap().1.split_once("```").unwrap().0);
    let plan = folder
        .ok("keyweld join orders.csv customers.csv --on customer_id --settings s.toml --analyze --json");
    assert!(plan.contains("\"batch_rows\": 32768"), "{plan}");
}

#[test]
fn the_commands_in_the_readme_run() {
    let folder = Folder::with_samples();
    folder.ok("mkdir examples && ln -s .. examples/data");
    folder.ok("keyweld join customers.csv customers.csv --on customer_id --how semi -o customers.parquet");
    let readme = read("README.md").replace("cargo run --release -p keyweld-cli --", "keyweld");
    let mut joins = readme.lines().filter(|line| line.starts_with("keyweld "));
    assert!(folder.ok(joins.next().unwrap()).contains("Desk lamp,39.90,Ada Moreno"));
    joins.for_each(|line| drop(folder.ok(line)));
    assert_eq!(folder.ok("keyweld join enriched.parquet orders.csv --on order_id --select ''"), "rows\n4\n");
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
