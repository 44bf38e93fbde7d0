//! Where the rows go.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use crate::folder::{Folder, lines};

#[test]
fn every_format_goes_out_and_comes_back() {
    let rows = "id,v\n007,\"a,\tb\"\n8,\n9,\"\"\n";
    let folder = Folder::pair(rows, "id\n8\n");
    for format in ["csv", "csv.gz", "tsv", "tsv.zst", "jsonl", "jsonl.gz", "parquet", "arrow", "arrows"] {
        folder.join(&format!("--on id --how left -o o.{format}"));
        let back = "r.csv --on id --how left";
        assert_eq!(folder.ok(&format!("keyweld join o.{format} {back}")), rows, "{format}");
        assert_eq!(
            folder.ok(&format!("cat o.{format} | keyweld join - {back} --left-format {format}")),
            rows
        );
        let piped = format!(
            "--on id --how left --output-format {format} | keyweld join - {back} --input-format {format}"
        );
        assert_eq!(folder.join(&piped), rows, "{format}");
        folder.ok(&format!("head -c -3 o.{format} > cut.{format}"));
        if !["csv", "tsv"].contains(&format) && format != "arrows" {
            folder.fails(&format!("keyweld join cut.{format} {back}"), &["cut."]);
        }
    }
    assert_eq!(folder.read("o.tsv"), "id\tv\n007\t\"a,\tb\"\n8\t\n9\t\"\"\n");
    assert_eq!(folder.ok("gzip -dc o.csv.gz"), rows);
    folder.fails("keyweld join l.csv r.csv --on id -o o.xlsx", &["o.xlsx", "not supported"]);
    folder.fails("cat o.parquet | keyweld join - r.csv --on id", &["Parquet", "--left-format"]);
}

#[test]
fn the_output_may_be_an_input_and_keeps_its_mode() {
    let folder = Folder::pair("id\n1\n2\n", "id,w\n2,x\n");
    folder.ok("chmod 640 l.csv && ln -s l.csv link.csv");
    folder.join("--on id -o link.csv");
    assert_eq!(folder.read("l.csv"), "id,w\n2,x\n");
    assert!(folder.ok("ls -l l.csv").starts_with("-rw-r-----"));
    assert!(
        folder
            .ok("umask 022; keyweld join l.csv r.csv --on id -o new.csv; ls -l new.csv")
            .starts_with("-rw-r--r--")
    );
}

#[test]
fn a_replaced_file_keeps_its_group_and_a_link_its_target() {
    let folder = Folder::pair("id\n1\n", "id\n1\n");
    // The superuser may give a file any group, and others one of their own.
    folder.ok("touch o.csv; chgrp 12345 o.csv || chgrp $(id -G | awk '{ print $NF }') o.csv; ln -s new.csv link.csv");
    let group = || std::fs::metadata(folder.path("o.csv")).unwrap().gid();
    let before = group();
    folder.join("--on id -o o.csv");
    assert_eq!(group(), before);
    folder.join("--on id -o link.csv");
    assert_eq!(folder.read("new.csv"), "id\n1\n");
}

#[test]
fn a_failure_leaves_the_old_output() {
    let folder = Folder::pair(&(lines("id", 500_000, |_| "1".into()) + "1,2\n"), "id\n1\n");
    folder.write("o.csv", "old");
    folder.fails("keyweld join l.csv r.csv --on id -o o.csv", &["line 500002"]);
    folder.fails("keyweld join r.csv r.csv --on id -o missing/o.csv", &["cannot write missing/o.csv"]);
    assert_eq!(
        (folder.ok("ls -A").as_str(), folder.read("o.csv").as_str()),
        ("l.csv\no.csv\nr.csv\n", "old")
    );
}

#[test]
fn a_signal_leaves_nothing() {
    let (folder, rows) = (Folder::pair("", "id\n1\n"), lines("id", 4_000_000, |_| "1".into()));
    for signal in ["TERM", "KILL"] {
        let line = "exec keyweld join - r.csv --on id --memory-limit 16MiB -o o.csv";
        let mut child = folder.command(line).stdin(Stdio::piped()).spawn().unwrap();
        // The pipe takes all of this only once rows are being written, and it stays open.
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(rows.as_bytes()).unwrap();
        folder.ok(&format!("kill -{signal} {}", child.id()));
        assert!(!child.wait().unwrap().success());
        assert_eq!(folder.ok("ls -A"), "l.csv\nr.csv\n");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let folder = Folder::pair(&lines("id", 3_000, |_| "1".into()), "");
    for format in ["csv", "jsonl", "arrows", "parquet"] {
        let run = folder.run(&format!("keyweld join l.csv l.csv --on id --output-format {format} | true"));
        assert_eq!((run.status, run.err.as_str()), (Some(0), ""), "{format}");
    }
}

#[test]
fn messages_hold_no_control_characters() {
    let run = Folder::pair("\u{1b}[2Jtitle\nid,v\n\u{1b}[31m,a\n", "id\n1\n")
        .run("keyweld join l.csv r.csv --on id");
    assert!(
        run.err.contains("title") && run.err.contains("[31m") && !run.err.contains('\u{1b}'),
        "{}",
        run.err
    );
}

#[test]
fn completions_name_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Folder::new(&[]).ok(&format!("keyweld completions {shell}")).contains("left-on"));
    }
}
