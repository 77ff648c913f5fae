//! `amring pvars`.

mod formats;
pub mod reading;

use crate::Outcome;
use crate::table::table;
use reading::Selection;
use std::io::Write;
use std::process::ExitCode;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Openmetrics,
}

/// Print the performance variables of your running jobs on this host
///
/// The ranks take no part, so this works under any launcher, and when a rank is stuck or stopped. Peers and
/// kinds of message with no traffic are left out.
#[derive(clap::Args)]
#[command(after_help = "Examples: amring pvars --rank 0 sent\n          amring pvars --format openmetrics")]
pub struct Pvars {
    #[command(flatten)]
    selection: Selection,
    /// How to print them
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Have the table show zeros too, and variables meant for developers
    #[arg(long)]
    all: bool,
    /// Only the variables whose names contain one of these
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

impl Pvars {
    pub fn execute(self) -> Outcome {
        let mut readings = self.selection.read_some()?;
        if !self.names.is_empty() {
            let is_named = |name: &str| self.names.iter().any(|part| name.contains(part));
            readings
                .iter_mut()
                .for_each(|reading| reading.variables.retain(|variable| is_named(&variable.name)));
            if readings.iter().all(|reading| reading.variables.is_empty()) {
                return Err(format!("no variable's name contains {}", self.names.join(" or ")).into());
            }
        }
        let text = match if self.json { Format::Json } else { self.format } {
            Format::Table => formats::tables(&readings, self.all || !self.names.is_empty()),
            Format::Json => format!("{:#}\n", formats::json(&readings)),
            Format::Openmetrics => formats::open_metrics(&readings),
        };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A table of the library's own variables.
pub fn catalogue() -> String {
    let rows = amring::pvar::library().map(|variable| {
        [variable.full_name().to_string(), variable.class.name().into(), variable.description.into()]
    });
    table(["Performance variable", "Class", "Meaning"], rows)
}

/// Text from another process, which must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}
