//! The examples in the tables of `docs/joins.md`, and the README's Rust and C.

use keyweld::{JoinKind, Options};

use crate::support::{drain, rows, table};

const MANUAL: &str = include_str!("../../docs/joins.md");

#[path = "../../examples/join.rs"]
mod example;

/// `ffi-tests/run` runs the C example.
#[test]
fn the_readme_quotes_examples_that_run() {
    for (language, program) in [
        ("rust", include_str!("../../examples/join.rs")),
        ("c", include_str!("../../examples/embedding/plain.c")),
    ] {
        let (_, rest) = include_str!("../../README.md").split_once(&format!("```{language}\n")).unwrap();
        let mut lines = program.lines();
        for quoted in rest.lines().take_while(|line| *line != "```") {
            assert!(lines.any(|line| line.trim() == quoted.trim()), "{quoted}");
        }
    }
    example::main().unwrap();
}

#[test]
fn the_manual_shows_real_results_of_every_kind() {
    let input = |label| table(MANUAL.lines().find_map(|line| line.strip_prefix(label)).unwrap());
    let mut kinds = Vec::new();
    for line in MANUAL.lines().filter_map(|line| line.strip_prefix("| `")?.strip_suffix("` |")) {
        let (settings, shown) = (line.split('`').next().unwrap(), line.rsplit('`').next().unwrap());
        let mut options = Options { ordered: true, ..Options::on(["k"]) };
        let settings: toml::Table = format!("all = {{ {settings} }}").parse().unwrap();
        for (name, value) in settings["all"].as_table().unwrap() {
            options.set(name, serde_json::to_value(value).unwrap()).unwrap();
        }
        let mut joined = keyweld::join(input("left:"), input("right:"), &options).unwrap();
        let batches = drain(&mut joined).unwrap();
        let names: Vec<&str> = batches[0].schema_ref().fields().iter().map(|field| &**field.name()).collect();
        assert_eq!(format!("{} {}", names.join(","), rows(&batches).join(" ")), shown, "{line}");
        kinds.push(options.how);
    }
    assert!(JoinKind::ALL.iter().all(|kind| kinds.contains(kind)));
}
