//! `synthetic FOLDER RANKS RECORDS` writes the logs of a made-up job, to try the tools on a trace of any size.

#[path = "../benches/synthetic/mod.rs"]
mod synthetic;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, ranks, records] = &arguments[..] else {
        return Err("usage: synthetic FOLDER RANKS RECORDS".into());
    };
    std::fs::create_dir_all(folder)?;
    Ok(synthetic::write(folder.as_ref(), ranks.parse()?, records.parse()?)?)
}
