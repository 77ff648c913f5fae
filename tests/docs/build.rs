//! Lists the manual's pages, and makes each the documentation of a module, so that rustdoc tests its examples.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    println!("cargo::rerun-if-changed={}", root.join("docs").display());
    println!("cargo::rerun-if-changed={}", root.join("tests/released").display());
    // A packaged copy has no manual beside it.
    let listed = fs::read_dir(root.join("docs")).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut pages: Vec<_> = listed.filter(|page| page.extension().is_some_and(|its| its == "md")).collect();
    pages.sort();
    pages.insert(0, root.join("README.md"));
    let mut source = format!("#[cfg(test)]\nconst PAGES: &[&str] = &{pages:?};\n");
    for release in fs::read_dir(root.join("tests/released")).into_iter().flatten().flatten() {
        let (manual, name) = (release.path().join("manual.md"), release.file_name());
        writeln!(
            source,
            "#[cfg(doctest)]\n#[doc = include_str!({manual:?})]\nmod released_{} {{}}",
            name.display()
        )?;
    }
    for page in &pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        writeln!(source, "#[cfg(doctest)]\n#[doc = include_str!({page:?})]\nmod {name} {{}}")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), source)?)
}
