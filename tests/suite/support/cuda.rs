//! Gives tests a CUDA device: a real card where there is one, and otherwise the emulator.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
pub use cuda_emulator::{Event, Settings};
use cudarc::driver::{CudaContext, sys};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// Call first in `main`. With no real card, starts the test program afresh with the emulator on its library path,
/// which the loader reads only at a start. Tests, and the commands that they run, then find a CUDA device either way.
pub fn ensure_a_device() {
    link_emulator().expect("the emulator is built, and the target folder can be written");
    if !is_emulated() && !has_real_card() {
        let error =
            Command::new(test_program()).args(env::args_os().skip(1)).envs(on_emulator(&Settings::default())).exec();
        panic!("cannot start the tests on the emulator: {error}");
    }
}

/// Whether this process's CUDA device is the emulator. A command inherits the same device unless told otherwise.
pub fn is_emulated() -> bool {
    library_path().contains(&emulator_folder())
}

/// For `command.envs(..)`: the command uses the emulator, even beside a real card.
pub fn on_emulator(settings: &Settings) -> Vec<(&'static str, OsString)> {
    let folders = [emulator_folder()].into_iter().chain(library_path());
    let settings = settings.environment().map(|(name, value)| (name, value.into()));
    settings.chain([(LIBRARY_PATH, joined(folders))]).collect()
}

/// For `command.envs(..)`: the emulator is off the command's path, and a real driver shows it no card.
pub fn without_cuda() -> Vec<(&'static str, OsString)> {
    let folders = library_path().into_iter().filter(|folder| *folder != emulator_folder());
    vec![(LIBRARY_PATH, joined(folders)), ("CUDA_VISIBLE_DEVICES", OsString::new())]
}

/// What the emulator wrote to [`Settings::log`], in order.
pub fn read_log(path: &Path) -> Result<Vec<Event>> {
    let log = fs::read_to_string(path).with_context(|| format!("the emulator left no log at {}", path.display()))?;
    log.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

fn has_real_card() -> bool {
    // SAFETY: loading NVIDIA's library runs only its own initialisation.
    let has_driver = unsafe { sys::is_culib_present() };
    has_driver && CudaContext::device_count().is_ok_and(|count| count > 0)
}

fn test_program() -> PathBuf {
    env::current_exe().expect("a process knows its program")
}

/// Beside the binary, so that each profile links to its own.
fn emulator_folder() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_trieage")).with_file_name("emulated-driver")
}

/// Cargo gives each build of a crate a folder, `build/CRATE/HASH/out`, and does not say which one a test belongs with.
fn link_emulator() -> Result<()> {
    let builds = fs::read_dir(emulator_folder().with_file_name("build").join("cuda-emulator"))?;
    let libraries = builds.flatten().map(|build| build.path().join("out/libcuda_emulator.so"));
    let dated = libraries.filter_map(|library| Some((library.metadata().ok()?.modified().ok()?, library)));
    let ((_, newest), link) = (dated.max().context("no library")?, emulator_folder().join("libcuda.so"));
    if fs::read_link(&link).is_ok_and(|linked| linked == newest) {
        return Ok(());
    }
    fs::create_dir_all(emulator_folder())?;
    fs::remove_file(&link).ok();
    Ok(std::os::unix::fs::symlink(newest, link)?)
}

fn library_path() -> Vec<PathBuf> {
    env::var_os(LIBRARY_PATH).map_or_else(Vec::new, |path| env::split_paths(&path).collect())
}

fn joined(folders: impl Iterator<Item = PathBuf>) -> OsString {
    env::join_paths(folders).expect("the target folder's path has no colon")
}
