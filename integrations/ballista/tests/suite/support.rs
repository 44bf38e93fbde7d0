//! Ways to run the commands.

use std::io::{BufRead, BufReader, Write};
use std::net::IpAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The home folder of the commands, and so of the default credentials.
pub const HOME: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/home");

pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("HOME", HOME);
    command
}

pub fn start_sql(flags: &[&str], script: &str) -> Child {
    let mut command = command(env!("CARGO_BIN_EXE_keyweld-sql"));
    command.args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    child
}

/// What `keyweld-sql` prints for a script that must succeed.
pub fn sql(flags: &[&str], script: &str) -> String {
    let output = start_sql(flags, script).wait_with_output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The first block in `language` of a page of the manual.
pub fn example<'a>(page: &'a str, language: &str) -> &'a str {
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

/// What `keyweld-sql` writes to standard error for a script that must fail before any result.
pub fn sql_error(flags: &[&str], script: &str) -> String {
    let output = start_sql(flags, script).wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(5));
    }
}

/// The arguments of the manual's command that starts with `start`, with every machine on the loopback address.
pub fn as_in_the_manual(start: &str) -> Vec<&'static str> {
    let page = include_str!("../../../../docs/ballista.md");
    let line = page.lines().find(|line| line.starts_with(start)).unwrap();
    let words = line.split(' ').skip(1).take_while(|&word| word != "<");
    words.map(|word| if word.parse::<IpAddr>().is_ok() { "127.0.0.1" } else { word }).collect()
}

/// A `keyweld-cluster` process, which is stopped on drop.
pub struct Node(pub Child);

impl Node {
    pub fn start(role: &str, arguments: &[&str]) -> Self {
        let mut command = command(env!("CARGO_BIN_EXE_keyweld-cluster"));
        command.args(as_in_the_manual(&format!("keyweld-cluster {role}")));
        Self(command.args(arguments).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// Starts a `local` cluster or a `scheduler` on a free port, and returns it with its URL.
    pub fn listen(role: &str, arguments: &[&str]) -> (Self, String) {
        let mut node = Self::start(role, &[&["--port", "0"], arguments].concat());
        let url = BufReader::new(node.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (node, url)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            Command::new("kill").arg(self.0.id().to_string()).status().unwrap();
            self.0.wait().unwrap();
        }
    }
}

pub fn port(url: &str) -> &str {
    url.rsplit(':').next().unwrap()
}
