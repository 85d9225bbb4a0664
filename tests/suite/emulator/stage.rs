//! Plays a short CUDA program in a process of its own, because the emulator takes its settings once a process.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::{env, process};

use anyhow::{Context, Result, bail};
use assert_cmd::Command;
use cudarc::driver::sys::{CUfunction_attribute, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaStream, LaunchConfig, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use serde::{Deserialize, Serialize};

use crate::support::binary::Run;
use crate::support::cuda::{Settings, on_emulator};
use crate::support::harness::Skipped;

const SCENE: &str = "TRIEAGE_TEST_SCENE";

/// One launch of a kernel in tests/emulator/faults, and what the host does around it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scene {
    pub kernel: String,
    pub broken: bool,
    pub blocks: u32,
    pub threads: u32,
    pub dynamic_shared_bytes: u32,
    pub input: Vec<u32>,
    pub output_words: usize,
    pub host: Host,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Host {
    Launches,
    OptsInToSharedMemory,
    ReadsWithoutWaiting,
    /// Captures the launch and replays it twice.
    Replays,
    AllocatesInCapture,
    SynchronizesInCapture,
}

impl Scene {
    pub fn of(kernel: &str) -> Self {
        let (kernel, input) = (kernel.into(), (0..256).collect());
        Self {
            kernel,
            broken: false,
            blocks: 1,
            threads: 64,
            dynamic_shared_bytes: 0,
            input,
            output_words: 256,
            host: Host::Launches,
        }
    }

    pub fn run(&self, settings: &Settings) -> Result<Run> {
        let mut command = Command::new(env::current_exe()?);
        Run::of(command.env(SCENE, serde_json::to_string(&(self, compiled_kernels()?))?).envs(on_emulator(settings)))
    }

    /// The output of a run that must succeed, with nothing reported.
    pub fn output(&self, settings: &Settings) -> Result<Vec<u32>> {
        let run = self.run(settings)?.exits_with(0);
        assert_eq!(run.stderr, "");
        Ok(serde_json::from_str(&run.stdout)?)
    }

    fn play(&self, fatbin: PathBuf) -> Result<Vec<u32>> {
        let context = CudaContext::new(0)?;
        // SAFETY: there is one stream, and it is idle before anything is dropped.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        let function = context.load_module(Ptx::from_binary(std::fs::read(fatbin)?))?.load_function(&self.kernel)?;
        if self.host == Host::OptsInToSharedMemory {
            let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            function.set_attribute(attribute, self.dynamic_shared_bytes as i32)?;
        }
        let (output, input) = (stream.alloc_zeros::<u32>(self.output_words)?, stream.clone_htod(&self.input)?);
        // SAFETY: both are memory of the emulator's, which checks what the kernel does and hands out zeroed pages.
        let (fresh, mut pinned) =
            unsafe { (stream.alloc::<u32>(256)?, context.alloc_pinned_with_flags(self.output_words, 0)?) };
        stream.synchronize()?;

        let (grid_dim, block_dim, broken) = ((self.blocks, 1, 1), (self.threads, 1, 1), u32::from(self.broken));
        let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: self.dynamic_shared_bytes };
        // SAFETY: these are every kernel's arguments, and the emulator checks what it does with them.
        self.host.drive(&stream, || unsafe {
            Ok(_ = stream.launch_builder(&function).arg(&output).arg(&input).arg(&fresh).arg(&broken).launch(config)?)
        })?;
        // As a plain slice, so that cudarc adds no wait of its own.
        let words = pinned.as_mut_slice()?;
        stream.memcpy_dtoh(&output, words)?;
        let early = words.to_vec();
        stream.synchronize()?;
        Ok(if self.host == Host::ReadsWithoutWaiting { early } else { words.to_vec() })
    }
}

impl Host {
    fn drive(self, stream: &Arc<CudaStream>, launch: impl Fn() -> Result<()>) -> Result<()> {
        if matches!(self, Self::Launches | Self::OptsInToSharedMemory | Self::ReadsWithoutWaiting) {
            return launch();
        }
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        launch()?;
        match self {
            // SAFETY: the memory is never used.
            Self::AllocatesInCapture => _ = unsafe { result::malloc_sync(4) }?,
            Self::SynchronizesInCapture => stream.synchronize()?,
            _ => {}
        }
        let graph = stream.end_capture(CUgraphInstantiate_flags(0))?.context("no graph")?;
        graph.launch()?;
        Ok(graph.launch()?)
    }
}

/// In a process that [`Scene::run`] started, plays the scene and exits.
pub fn play_if_asked() {
    let Ok(request) = env::var(SCENE) else { return };
    let (scene, fatbin): (Scene, PathBuf) = serde_json::from_str(&request).expect("the scene is as it was sent");
    match scene.play(fatbin) {
        Ok(output) => println!("{output:?}"),
        Err(error) => {
            eprintln!("error: {error}");
            process::exit(1)
        }
    }
    process::exit(0)
}

/// Compiled once a run, by the nvcc that built the product.
fn compiled_kernels() -> Result<&'static PathBuf> {
    static FATBIN: OnceLock<PathBuf> = OnceLock::new();
    let Some(nvcc) = option_env!("TRIEAGE_NVCC") else { bail!(Skipped("built without nvcc")) };
    Ok(FATBIN.get_or_init(|| {
        let fatbin = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("probes.fatbin");
        let flags = ["-fatbin", "-O3", "-Xfatbin", "-compress=false", "-gencode", "arch=compute_80,code=compute_80"];
        Command::new(nvcc).args(flags).args(["tests/emulator/faults/probes.cu", "-o"]).arg(&fatbin).assert().success();
        fatbin
    }))
}
