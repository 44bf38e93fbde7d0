//! What people read on standard error: notes, errors and the progress bar.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that ends sooner shows no bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(700);
const MAX_EXCERPT_CHARS: usize = 80;

static PROGRESS: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

pub fn on_terminal() -> bool {
    io::stderr().is_terminal()
}

pub fn say(line: &str) {
    let lines: Vec<String> = line.lines().map(printable).collect();
    // There is nowhere left to report that standard error is closed.
    PROGRESS.suspend(|| drop(writeln!(io::stderr(), "{}", lines.join("\n"))));
}

pub fn note(text: &str) {
    say(&format!("note: {text}"));
}

pub fn error(error: &anyhow::Error) {
    let mut message = String::from("error");
    // Arrow's and Parquet's errors already hold the text of their cause.
    for cause in error.chain().map(ToString::to_string) {
        if !message.ends_with(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    say(&message);
}

/// `text` with its control characters spelled out, so that none can act on a terminal.
pub fn printable(text: &str) -> String {
    let spell =
        |letter: char| if letter.is_control() { letter.escape_debug().collect() } else { letter.to_string() };
    text.chars().map(spell).collect()
}

/// The start of a user's text, for a message.
pub fn excerpt(text: &str) -> String {
    let text = text.trim_end_matches('\r');
    match text.char_indices().nth(MAX_EXCERPT_CHARS) {
        Some((end, _)) => format!("`{}`...", printable(&text[..end])),
        None => format!("`{}`", printable(text)),
    }
}

/// A number with its thousands marked.
pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// Shows a bar on a terminal, if the work turns out to be long. `total` may be an estimate.
pub fn start_progress(total: Option<u64>, unit: &str) {
    if !on_terminal() {
        return;
    }
    let bar = if total.is_some() { "{bar:30} {percent:>3}%" } else { "{spinner}" };
    let style = ProgressStyle::with_template(&format!("{bar}  {{human_pos}} {unit}  {{elapsed}}"));
    PROGRESS.set_style(style.expect("the template is valid"));
    total.inspect(|&total| PROGRESS.set_length(total));
    std::thread::spawn(|| {
        std::thread::sleep(PROGRESS_DELAY);
        if !PROGRESS.is_finished() {
            PROGRESS.set_draw_target(ProgressDrawTarget::stderr());
            PROGRESS.enable_steady_tick(Duration::from_millis(200));
        }
    });
}

pub fn advance(steps: u64) {
    PROGRESS.inc(steps);
}

pub fn end_progress() {
    PROGRESS.finish_and_clear();
}
