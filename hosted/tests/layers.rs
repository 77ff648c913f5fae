//! The crate's folders are layers, and each imports only from those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. Modules of one layer do not import each other.
const LAYERS: [&[&str]; 5] = [
    &["sys"],
    &["settings", "launch"],
    &["control"],
    &["drivers", "gpu", "device", "observe", "threads"],
    &["job"],
];
const DRIVERS: [&str; 4] = ["shm", "tcp", "udp", "verbs"];
const ROOT: &str = include_str!("../src/lib.rs");

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// The module of a name at the crate's root, or `None` if the name is the core's.
fn home(name: &str) -> Option<&str> {
    if layer(name).is_some() {
        return Some(name);
    }
    let mut exports = ROOT.lines().filter_map(|line| line.strip_prefix("pub use "));
    exports.find(|export| words(export).any(|word| word == name)).and_then(|export| words(export).next())
}

/// The first name of each path that follows `prefix` in the code, whether alone or in braces.
fn names_after(prefix: &str, source: &str) -> Vec<String> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<String>();
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        match rest.strip_prefix('{') {
            Some(group) => {
                let paths = group.split('}').next().unwrap().split(',');
                names.extend(paths.filter_map(|path| words(path).next()));
            }
            None => names.extend(words(rest).next()),
        }
    }
    names.into_iter().map(str::to_owned).collect()
}

fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect()
    } else {
        vec![(path.to_owned(), fs::read_to_string(path).unwrap())]
    }
}

#[test]
fn imports_point_down() {
    for entry in fs::read_dir("src").unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for (file, source) in sources(&path) {
            for name in names_after("crate::", &source) {
                if let Some(other) = home(&name).filter(|&other| other != module) {
                    assert!(layer(other).unwrap() < own, "{} imports {name} from {other}", file.display());
                }
            }
        }
    }
}

#[test]
fn no_driver_imports_another() {
    for driver in DRIVERS {
        for (file, source) in sources(&Path::new("src/drivers").join(driver)) {
            for name in names_after("drivers::", &source) {
                assert!(name == driver || !DRIVERS.contains(&&*name), "{} imports {name}", file.display());
            }
        }
    }
}

#[test]
fn imports_are_found_in_groups_and_through_the_root() {
    let source = "use crate::{Job, sys::lock,\n Rank};\n// crate::gpu\nlet x = crate::drivers::shm::probe();";
    let names = names_after("crate::", source);
    let homes: Vec<_> = names.iter().map(|name| home(name)).collect();
    assert_eq!(homes, [Some("job"), Some("sys"), None, Some("drivers")]);
}
