//! Finds nvcc and compiles `kernels/` into one fatbin. Without nvcc the crate builds with its CPU back end alone.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};
use std::time::UNIX_EPOCH;
use std::{env, fs, io};

/// Machine code for the A100, RTX 3090, RTX 4090 and H100, and PTX, which the driver compiles for any later card.
const TARGETS: &str = "sm_80,sm_86,sm_89,sm_90,compute_80";

/// `scripts/install-nvcc` leaves a link `bin` here, to the folder of the compiler that it installed.
const INSTALLED: &str = ".tools/cuda";

const WAY_ON: &str = "set NVCC to a working nvcc, such as the one that scripts/install-nvcc prints";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    println!("cargo::rustc-check-cfg=cfg(cuda_kernels)");
    let Some(nvcc) = find_nvcc() else {
        println!("cargo::warning=no nvcc found, so only the CPU back end is built; for CUDA run scripts/install-nvcc");
        return ExitCode::SUCCESS;
    };
    if let Err(error) = compile(&nvcc) {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn find_nvcc() -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed=NVCC");
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    // PATH is not watched: it differs between a shell and an editor, and each would undo the other's build.
    if Path::new(INSTALLED).exists() || create_unchanged(INSTALLED).is_ok() {
        println!("cargo::rerun-if-changed={INSTALLED}");
    }
    if let Some(named) = env::var_os("NVCC").filter(|name| !name.is_empty()) {
        return Some(named.into());
    }
    let home = env::var_os("CUDA_HOME").map(|home| Path::new(&home).join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let installed = Path::new(INSTALLED).join("bin").canonicalize().ok();
    let folders = home.into_iter().chain(env::split_paths(&path)).chain(installed);
    folders.map(|folder| folder.join(format!("nvcc{}", env::consts::EXE_SUFFIX))).find(|nvcc| nvcc.is_file())
}

/// Cargo takes a path for changed if it is missing, or newer than this script's start.
fn create_unchanged(folder: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::File::open(folder)?.set_modified(UNIX_EPOCH)
}

fn compile(nvcc: &Path) -> Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    if nvcc.is_file() {
        println!("cargo::rerun-if-changed={}", nvcc.display());
    }
    let version = version(nvcc)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);

    // One translation unit gives one module to load, and parses the CUDA headers once.
    let mut names = Vec::new();
    for entry in fs::read_dir("kernels")? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    let includes = names.iter().filter(|name| name.ends_with(".cu")).map(|name| format!("#include \"{name}\"\n"));
    fs::write(out.join("kernels.cu"), includes.collect::<String>())?;

    let compiled = run(Command::new(nvcc)
        .args(["-fatbin", "-O3", "-std=c++17", "-Ikernels", "-Xfatbin", "-compress=false", "-Xptxas", "-v"])
        .args(["-gencode", &format!("arch=compute_80,code=[{TARGETS}]"), "-o"])
        .args([out.join("kernels.fatbin"), out.join("kernels.cu")]))?;
    // Each kernel's registers, shared memory and spills, for the tests.
    fs::write(out.join("ptxas.log"), compiled.stderr)?;

    println!("cargo::rustc-cfg=cuda_kernels");
    println!("cargo::rustc-env=TRIEAGE_NVCC={}", nvcc.display());
    println!("cargo::rustc-env=TRIEAGE_NVCC_VERSION={version}");
    println!("cargo::rustc-env=TRIEAGE_CUDA_TARGETS={}", TARGETS.replace(',', ", "));
    Ok(())
}

/// Such as `13.0.88`, from "Cuda compilation tools, release 13.0, V13.0.88".
fn version(nvcc: &Path) -> Result<String> {
    let banner = String::from_utf8(run(Command::new(nvcc).arg("--version"))?.stdout)?;
    let version = banner.split_once(", V").and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(version.ok_or_else(|| format!("{} does not report a CUDA version; {WAY_ON}", nvcc.display()))?.to_owned())
}

fn run(nvcc: &mut Command) -> Result<Output> {
    let name = nvcc.get_program().display().to_string();
    let output = nvcc.output().map_err(|error| format!("cannot run {name}: {error}; {WAY_ON}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{said}{name} failed ({}); {WAY_ON}", output.status).into());
    }
    Ok(output)
}
