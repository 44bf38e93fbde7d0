//! A scratch folder, and shell commands that run in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Folder(tempfile::TempDir);

pub struct Run {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

impl Folder {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    /// With `l.csv` and `r.csv`.
    pub fn pair(left: &str, right: &str) -> Self {
        Self::new(&[("l.csv", left), ("r.csv", right)])
    }

    pub fn with_samples() -> Self {
        let folder = Self::new(&[]);
        folder.ok(&format!("cp -R '{}'/examples/data/. .", repository().display()));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let programs = Path::new(env!("CARGO_BIN_EXE_keyweld")).parent().unwrap();
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", line]).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        command
    }

    pub fn run(&self, line: &str) -> Run {
        let output = self.command(line).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Run { status: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let run = self.run(line);
        assert_eq!(run.status, Some(0), "{line}\n{}", run.err);
        run.out
    }

    /// The output of joining `l.csv` and `r.csv`.
    #[track_caller]
    pub fn join(&self, flags: &str) -> String {
        self.ok(&format!("keyweld join l.csv r.csv {flags}"))
    }

    /// Checks that a command fails with a message that has all of `parts`.
    #[track_caller]
    pub fn fails(&self, line: &str, parts: &[&str]) {
        let run = self.run(line);
        assert_eq!(run.status, Some(1), "{line}\n{}", run.err);
        for part in parts {
            assert!(run.err.contains(part), "{part:?} is not in: {}", run.err);
        }
    }
}

/// A header and `rows` lines.
pub fn lines(header: &str, rows: usize, line: impl Fn(usize) -> String) -> String {
    std::iter::once(header.to_owned()).chain((0..rows).map(line)).map(|line| line + "\n").collect()
}
