//! What commands print: results on standard output, and notes and progress bars on standard error.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

pub fn print_line(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// Prints a note on standard error.
pub fn print_note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "note: {line}");
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print_line(serde_json::to_string(value)?)
}

/// Prints `{"NAME": […], "next": …}` piece by piece, so that a list of any length fits in memory.
pub struct JsonList {
    /// What comes before the next item.
    prefix: String,
}

impl JsonList {
    pub fn new(name: &str) -> Self {
        Self { prefix: format!(r#"{{"{name}":["#) }
    }

    pub fn extend(&mut self, items: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
        let mut out = io::stdout().lock();
        for item in items {
            write!(out, "{}{}", std::mem::replace(&mut self.prefix, ",".to_owned()), serde_json::to_string(&item)?)?;
        }
        Ok(())
    }

    pub fn finish(self, next: Option<&str>) -> io::Result<()> {
        print_line(format_args!(r#"{}],"next":{}}}"#, self.prefix.trim_end_matches(','), serde_json::json!(next)))
    }
}

pub fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".to_owned())
}

/// A reason on one line of about `width` characters. Both ends are kept: the start has the status, and the end has a
/// program's last line of standard error.
pub fn one_line(reason: &str, width: usize) -> String {
    let characters: Vec<char> = reason.split_whitespace().collect::<Vec<_>>().join(" ").chars().collect();
    if characters.len() <= width {
        return characters.into_iter().collect();
    }
    characters[..width / 2].iter().chain(&['…']).chain(&characters[characters.len() - width / 2..]).collect()
}

/// Escapes control characters and bidirectional overrides, so that a user's text cannot control the terminal.
pub fn escape_controls(text: &str) -> String {
    let is_control = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_control(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A count, or a dash for one that the broker cannot tell.
pub fn format_count(count: impl Into<Option<u64>>) -> String {
    count.into().map_or("-".to_owned(), |count| indicatif::HumanCount(count).to_string())
}

/// The two largest units of an age, as in `2h 5m`, or a dash.
pub fn format_age(age: Option<Duration>) -> String {
    let Some(seconds) = age.map(|age| age.as_secs()) else { return "-".to_owned() };
    let words = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    words.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// A bar, or a spinner if the length is unknown. It is drawn only on a terminal.
pub fn progress_bar(length: Option<u64>) -> anyhow::Result<ProgressBar> {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{bar:30} {percent:>3}%  {msg}  {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg}"),
    };
    bar.set_style(ProgressStyle::with_template(template)?);
    bar.enable_steady_tick(REDRAW_INTERVAL);
    Ok(bar)
}

/// Prints aligned columns. Start a heading with `>` to align its column to the right.
pub fn print_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut lines = vec![headings.map(|heading| heading.trim_start_matches('>').to_owned())];
    lines.extend(rows.into_iter().map(|row| row.map(|cell| escape_controls(&cell))));
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].width()).max().unwrap_or(0));
    lines.iter().try_for_each(|line| {
        let cell = |column: usize| {
            let (text, padding) = (&line[column], " ".repeat(widths[column] - line[column].width()));
            if headings[column].starts_with('>') { format!("{padding}{text}") } else { format!("{text}{padding}") }
        };
        print_line((0..N).map(cell).collect::<Vec<_>>().join("  ").trim_end())
    })
}
