//! `amring trace`.

use crate::Outcome;
use amring_trace::{Error, Kind, Listing, Tally, Trace, Window};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Print, merge, export or draw the traces of a job
///
/// The tools read the ranks' .irlog files and merged .rlog files alike. A damaged file gives its good records
/// and a warning.
#[derive(clap::Args)]
#[command(after_help = "Example: amring run -n 4 --trace traces ./my-program\n         \
                        amring trace report -o job.html traces")]
pub struct Tools {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(clap::Subcommand)]
enum Tool {
    /// List records as text
    Print(Print),
    /// Write one .rlog file, as MPICH's irlog2rlog does
    Merge(Conversion),
    /// Write Chrome trace JSON, for Perfetto
    Export(View),
    /// Write one HTML page with a timeline, a traffic matrix and the time per state
    Report(View),
}

#[derive(clap::Args)]
struct Files {
    /// Trace files. A folder stands for its .irlog files or, if it has none, its .rlog files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(clap::Args)]
struct Conversion {
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    inputs: Files,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
struct View {
    #[command(flatten)]
    conversion: Conversion,
    /// Leave out what is earlier
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    from: Option<f64>,
    /// Leave out what is later
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    to: Option<f64>,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
struct Print {
    #[command(flatten)]
    inputs: Files,
    /// Show counts in place of records
    #[arg(long, conflicts_with = "question")]
    summary: bool,
    /// Show only these kinds of record
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = kind(), conflicts_with = "question")]
    only: Vec<Kind>,
    /// Leave out these kinds of record
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = kind(), conflicts_with = "question")]
    except: Vec<Kind>,
    /// List reversed intervals, overlap within a level and misordered arrows; any gives status 1
    #[arg(long, group = "question")]
    validate: bool,
    /// List all events in order of their start
    #[arg(long, group = "question")]
    order: bool,
    /// List the last event to start by this time, for each level of each rank
    #[arg(long, group = "question", value_name = "SECONDS", value_parser = seconds)]
    at: Option<f64>,
    /// List the ten events that start on each side of this time
    #[arg(long, group = "question", value_name = "SECONDS", value_parser = seconds)]
    around: Option<f64>,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds: &f64| seconds.is_finite())
        .ok_or("expected seconds, such as 1.25 or 40e-6")
}

fn kind() -> impl TypedValueParser<Value = Kind> {
    let named = |name: String| Kind::ALL.into_iter().find(|&(its, _)| its == name).map(|(_, kind)| kind);
    PossibleValuesParser::new(Kind::ALL.map(|(name, _)| name))
        .try_map(move |name| named(name).ok_or("no such kind"))
}

impl Tools {
    pub fn execute(self) -> Outcome {
        let outcome = match self.tool {
            Tool::Print(print) => print.execute(),
            Tool::Merge(conversion) => conversion.execute(Trace::merge),
            Tool::Export(view) => view.execute(Trace::export),
            Tool::Report(view) => view.execute(Trace::report),
        };
        outcome.map_err(|error| match error {
            Error::Output(error) | Error::File(_, error) if error.kind() == io::ErrorKind::BrokenPipe => {
                error.into()
            }
            error => error.into(),
        })
    }
}

impl Files {
    /// Warns only after `tool`, where a long listing does not bury it.
    fn read<T>(&self, tool: impl FnOnce(&Trace) -> Result<T, Error>) -> Result<T, Error> {
        let trace = Trace::open(&self.files)?;
        let outcome = tool(&trace);
        trace.warnings().iter().for_each(|warning| eprintln!("amring: warning: {warning}"));
        outcome
    }
}

impl Conversion {
    fn execute(self, tool: impl FnOnce(&Trace, &Path) -> Result<Tally, Error>) -> Result<ExitCode, Error> {
        let Tally { events, arrows, unpaired } = self.inputs.read(|trace| tool(trace, &self.output))?;
        let alone =
            if unpaired > 0 { format!("; unpaired ends left out: {unpaired}") } else { String::new() };
        // On standard error, since the output may be standard output.
        eprintln!("{}: events: {events}, arrows: {arrows}{alone}", self.output.display());
        Ok(ExitCode::SUCCESS)
    }
}

impl View {
    fn execute(self, tool: fn(&Trace, &Path, Window) -> Result<Tally, Error>) -> Result<ExitCode, Error> {
        let window =
            Window { from: self.from.unwrap_or(Window::ALL.from), to: self.to.unwrap_or(Window::ALL.to) };
        if window.from >= window.to {
            clap::Error::raw(ErrorKind::ValueValidation, "--from must be earlier than --to\n").exit();
        }
        self.conversion.execute(|trace, output| tool(trace, output, window))
    }
}

impl Print {
    fn execute(self) -> Result<ExitCode, Error> {
        self.inputs.read(|trace| {
            let out = &mut BufWriter::new(io::stdout().lock());
            let mut faults = 0;
            if self.validate {
                faults = trace.validate(out)?;
                writeln!(out, "faults: {faults}")?;
            } else if self.order {
                trace.print_in_order(out)?;
            } else if let Some(time) = self.at {
                trace.print_at(time, out)?;
            } else if let Some(time) = self.around {
                trace.print_around(time, out)?;
            } else {
                let shown = |kind: &Kind| {
                    (self.only.is_empty() || self.only.contains(kind)) && !self.except.contains(kind)
                };
                let kinds: Vec<Kind> = Kind::ALL.into_iter().map(|(_, kind)| kind).filter(shown).collect();
                trace.print(Listing { kinds: &kinds, summary: self.summary }, out)?;
            }
            out.flush()?;
            Ok(if faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        })
    }
}
