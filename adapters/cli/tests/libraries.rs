//! The libraries that are loaded at run time, each against a stand-in that is built here.

mod shell;

use shell::shell;
use std::path::Path;

fn build(folder: &Path, library: &str, source: &str) {
    let folder = folder.display();
    let line = format!(
        "cc -Wall -Wextra -Werror -shared -fPIC -pthread -x c - -o '{folder}/{library}' <<'END'\n{source}\nEND"
    );
    assert_eq!(shell(&line), (0, String::new(), String::new()));
}

/// Under its link name, the CUDA toolkit has a stub in which every call gives error 34.
#[test]
fn the_cuda_driver_is_used_and_not_the_toolkits_stub() {
    let table = include_str!("../../../hosted/src/gpu/sys.rs").rsplit_once("functions! {").unwrap().1;
    let functions: Vec<&str> =
        table.lines().filter_map(|line| Some(line.split_once('(')?.0.trim())).collect();
    let define = |name: &str, status| format!("int {name}(void) {{ return {status}; }}\n");
    let mut driver = String::from(
        r#"int cuDeviceGet(int *device, int ordinal) { *device = 0; return ordinal ? 101 : 0; }
        int cuDeviceGetName(char *name) { __builtin_strcpy(name, "the real one"); return 0; }"#,
    );
    driver
        .extend(functions.iter().filter(|name| !name.starts_with("cuDeviceGet")).map(|name| define(name, 0)));
    let folder = tempfile::tempdir().unwrap();
    build(folder.path(), "libcuda.so.1", &driver);
    build(folder.path(), "libcuda.so", &functions.iter().map(|name| define(name, 34)).collect::<String>());
    let (_, stdout, _) = shell(&format!("export LD_LIBRARY_PATH='{}'; amring info", folder.path().display()));
    assert!(stdout.contains("CUDA devices: the real one\n"), "{stdout}");
}

/// The server is lost while the rank waits in its first fence.
#[test]
fn a_rank_follows_a_pmix_server_of_any_version() {
    for code in [-61, -101] {
        let source = format!("#define LOST {code}\n{}", include_str!("libraries/pmix.c"));
        let folder = tempfile::tempdir().unwrap();
        build(folder.path(), "libpmix.so.2", &source);
        let line = format!("export PMIX_RANK=0 LD_LIBRARY_PATH='{}'; amring check", folder.path().display());
        assert_eq!(shell(&line).0, 129, "{code}");
    }
}
