//! Gives the linker the board's scripts.

fn main() {
    let boards = format!("{}/boards", env!("CARGO_MANIFEST_DIR"));
    let architecture = std::env::var("CARGO_CFG_TARGET_ARCH").expect("cargo names the target");
    println!("cargo::rerun-if-changed=boards");
    println!("cargo::rustc-link-arg-bins=-T{boards}/{architecture}.x");
    println!("cargo::rustc-link-arg-bins=-T{boards}/sections.x");
    println!("cargo::rustc-link-arg-bins=--icf=all");
    for logging in ["offload", "serial"] {
        println!("cargo::rustc-link-arg-bin={logging}=-Tdefmt.x");
    }
}
