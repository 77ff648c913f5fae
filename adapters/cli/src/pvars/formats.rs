//! Readings as a table, as JSON and as OpenMetrics.

use super::printable;
use super::reading::{Reading, Sample, Variable, show_name};
use crate::table::table;
use amring::pvar::Type;
use serde_json::json;
use std::collections::BTreeMap;

/// MPI_T's levels from 1 to 3 are for users.
const USER_VERBOSITY_MAX: u8 = 3;

/// A table for each job.
pub fn tables(readings: &[Reading], all: bool) -> String {
    let job = |readings: &[Reading]| {
        let rows = readings.iter().flat_map(|reading| {
            let variables =
                reading.variables.iter().filter(|variable| all || variable.verbosity <= USER_VERBOSITY_MAX);
            variables.flat_map(move |variable| {
                let samples =
                    variable.samples.iter().filter(move |sample| all || sample.value.unsigned() != 0);
                samples.map(move |sample| row(reading, variable, sample))
            })
        });
        format!("{}\n{}", Reading::title(readings), table([">Rank", "Variable", "For", ">Value"], rows))
    };
    readings.chunk_by(|a, b| a.job == b.job).map(job).collect::<Vec<_>>().join("\n")
}

fn row(reading: &Reading, variable: &Variable, sample: &Sample) -> [String; 4] {
    let label = |(key, value): &(&str, String)| match *key {
        "kind" | "element" => value.clone(),
        _ => format!("{key} {value}"),
    };
    let labels = sample.labels.iter().map(label).collect::<Vec<_>>().join(", ");
    let value = sample.text.clone().unwrap_or_else(|| variable.value_type.show(sample.value).to_string());
    [show_name(reading.name), variable.name.clone(), labels, value].map(|cell| printable(&cell))
}

/// An array with an object for each endpoint.
pub fn json(readings: &[Reading]) -> serde_json::Value {
    let variable = |variable: &Variable| {
        let values: Vec<_> = variable.samples.iter().map(|sample| json_sample(variable, sample)).collect();
        let (class, value_type) = (variable.class.name(), variable.value_type.name());
        (variable.name.clone(), json!({ "class": class, "type": value_type, "values": values }))
    };
    let endpoint = |reading: &Reading| {
        json!({
            "job": format!("{:08x}", reading.job),
            "ranks": reading.size,
            "rank": reading.name.rank.0,
            "endpoint": reading.name.endpoint,
            "pid": reading.process,
            "program": reading.program,
            "stopped": reading.is_stopped,
            "variables": reading.variables.iter().map(variable).collect::<serde_json::Map<_, _>>(),
        })
    };
    readings.iter().map(endpoint).collect()
}

fn json_sample(variable: &Variable, sample: &Sample) -> serde_json::Value {
    let value = match variable.value_type {
        _ if variable.is_text() => json!(sample.text),
        Type::Double => json!(sample.value.double()),
        Type::Bool => json!(sample.value.unsigned() != 0),
        signed if signed.is_signed() => json!(sample.value.signed()),
        _ => json!(sample.value.unsigned()),
    };
    let labels = sample.labels.iter().map(|(key, value)| (*key, json!(value)));
    let meaning = sample.text.as_ref().filter(|_| !variable.is_text()).map(|text| ("label", json!(text)));
    labels.chain([("value", value)]).chain(meaning).collect()
}

/// The text format of OpenMetrics 1.0, in which a family's samples stand together.
pub fn open_metrics(readings: &[Reading]) -> String {
    // For each family: the variable that it was made for, and its lines.
    let mut families: BTreeMap<String, (&Variable, String)> = BTreeMap::new();
    for (reading, variable) in
        readings.iter().flat_map(|reading| reading.variables.iter().map(move |v| (reading, v)))
    {
        let (kind, suffix) = family_kind(variable);
        let mut name = family_name(&variable.name);
        // Names that differ only in characters that a metric cannot have stay apart.
        while families
            .get(&name)
            .is_some_and(|(first, _)| first.name != variable.name || family_kind(first).0 != kind)
        {
            name.push('_');
        }
        let head = || {
            (variable, format!("# TYPE {name} {kind}\n# HELP {name} {}\n", escaped(&variable.description)))
        };
        let (_, lines) = families.entry(name.clone()).or_insert_with(head);
        lines.extend(
            variable
                .samples
                .iter()
                .map(|sample| format!("{name}{suffix}{}\n", metric(reading, variable, sample))),
        );
    }
    families.into_values().map(|(_, lines)| lines).chain(["# EOF\n".into()]).collect()
}

/// The family's type, and what that appends to its samples' names.
fn family_kind(variable: &Variable) -> (&'static str, &'static str) {
    match variable {
        _ if variable.is_text() => ("info", "_info"),
        // A sum of doubles may fall, or be negative, and a counter may not.
        _ if variable.class.is_sum() && variable.value_type != Type::Double => ("counter", "_total"),
        _ => ("gauge", ""),
    }
}

/// A name that is legal, and cannot be taken for a sample of another family.
fn family_name(name: &str) -> String {
    let start = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "pvar_" };
    let middle: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let is_reserved = ["_total", "_created", "_info"].iter().any(|suffix| middle.ends_with(suffix));
    format!("{start}{middle}{}", if is_reserved { "_" } else { "" })
}

fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

/// A sample's labels and value.
fn metric(reading: &Reading, variable: &Variable, sample: &Sample) -> String {
    // Prometheus gives every sample a `job` label of its own.
    let own = [
        ("job_id", format!("{:08x}", reading.job)),
        ("rank", reading.name.rank.to_string()),
        ("endpoint", reading.name.endpoint.to_string()),
    ];
    let text = sample.text.clone().filter(|_| variable.is_text()).map(|text| ("text", text));
    let labels = own
        .iter()
        .chain(&sample.labels)
        .chain(&text)
        .map(|(key, value)| format!("{key}=\"{}\"", escaped(value)));
    let value = variable.value_type.show(sample.value).to_string();
    let value = match value.as_str() {
        "inf" => "+Inf",
        "-inf" => "-Inf",
        value => value,
    };
    format!("{{{}}} {value}", labels.collect::<Vec<_>>().join(","))
}
