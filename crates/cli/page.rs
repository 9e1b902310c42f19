//! All text goes to the terminal through this. Names and messages are untrusted, so anything that
//! could act as a control code is escaped.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

use serde::Serialize;
pub use shardstore_views::text::escape;
use shardstore_views::text::is_active;

pub struct Page<'a> {
    out: BufWriter<Box<dyn Write + 'a>>,
    outcome: io::Result<()>,
}

/// Which side of its column a cell keeps to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

impl<'a> Page<'a> {
    /// A closed pipe, as after `head`, is not a failure.
    pub fn write(out: impl Write + 'a, describe: impl FnOnce(&mut Page)) -> io::Result<()> {
        let mut page = Self { out: BufWriter::new(Box::new(out)), outcome: Ok(()) };
        describe(&mut page);
        unless_closed(page.outcome.and_then(|()| page.out.flush()))
    }

    pub fn line(&mut self, text: impl Display) {
        if self.outcome.is_ok() {
            self.outcome =
                writeln!(self.out, "{}", escape(&text.to_string()).trim_end_matches(' '));
        }
    }

    /// A line in parts, each with its number among a terminal's 256 colours, or plain.
    pub fn coloured_line(&mut self, parts: impl IntoIterator<Item = (String, Option<u8>)>) {
        let paint = |(text, colour): (String, Option<u8>)| match colour {
            Some(colour) => format!("\x1b[38;5;{colour}m{}\x1b[0m", escape(&text)),
            None => escape(&text).into_owned(),
        };
        if self.outcome.is_ok() {
            self.outcome =
                writeln!(self.out, "{}", parts.into_iter().map(paint).collect::<String>());
        }
    }

    pub fn blank(&mut self) {
        self.line("");
    }

    /// Rows in aligned columns, under the headings unless those are all empty.
    pub fn table<const N: usize>(
        &mut self,
        columns: [(&str, Align); N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        // One endless name should not push every other row off the screen.
        const WIDEST: usize = 72;
        let headings = columns.map(|(heading, _)| heading.to_owned());
        let headings = headings.iter().any(|heading| !heading.is_empty()).then_some(headings);
        let rows: Vec<[String; N]> = headings.into_iter().chain(rows).collect();
        let width_of =
            |column: usize| rows.iter().map(|row| escape(&row[column]).chars().count()).max();
        let widths: [usize; N] =
            std::array::from_fn(|column| width_of(column).unwrap_or(0).min(WIDEST));
        for row in &rows {
            let cells = (0..N).filter(|&column| widths[column] > 0).map(|column| {
                let (cell, width) = (escape(&row[column]), widths[column]);
                if columns[column].1 == Align::Left {
                    format!("{cell:<width$}")
                } else {
                    format!("{cell:>width$}")
                }
            });
            self.line(cells.collect::<Vec<_>>().join("  "));
        }
    }
}

/// Whether stdout is a terminal that has colours, and whose user has not turned them off.
pub fn stdout_takes_colour() -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    io::stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Inert));
    unless_closed(
        written.map_err(io::Error::from).and_then(|()| writeln!(out)).and_then(|()| out.flush()),
    )
}

/// JSON in which also the control codes beyond ASCII are escaped.
struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.split_inclusive(is_active).try_for_each(|part| match part.char_indices().last() {
            Some((at, c)) if is_active(c) => write!(out, "{}\\u{:04x}", &part[..at], c as u32),
            _ => out.write_all(part.as_bytes()),
        })
    }
}

fn unless_closed(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}
