//! Linker options for a release build. Most of mfd's memory is the pages of the program itself, and
//! these spare a run about a tenth of them.

#![expect(clippy::print_stdout, reason = "Cargo reads its orders there")]

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build");
    if env::var("PROFILE")? != "release" {
        return Ok(());
    }
    // Cargo mends this path when a checkout is moved, and no other.
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let script = folder.join("rare-code.ld");
    fs::copy("build/rare-code.ld", &script)?;
    let options = [
        // The loader reads the whole table of relocations, which shrinks from 600 kB to 10.
        "-Wl,-z,pack-relative-relocs".to_owned(),
        format!("-T{}", script.display()),
    ];
    for option in options {
        if works(&option, &folder)? {
            println!("cargo::rustc-link-arg-bins={option}");
        }
    }
    Ok(())
}

/// Whether an empty program links with the option, and starts. Apple's linker takes neither option,
/// and glibc before 2.36 cannot load packed relocations.
fn works(option: &str, folder: &Path) -> Result<bool, Box<dyn Error>> {
    let program = folder.join("empty");
    let source = program.with_extension("rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(&source).arg("-o").arg(&program);
    rustc.args(["--target", &env::var("TARGET")?]);
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg(format!("-Clink-arg={option}"));
    let passes = |command: &mut Command| command.output().is_ok_and(|run| run.status.success());
    Ok(passes(&mut rustc) && passes(&mut Command::new(&program)))
}
