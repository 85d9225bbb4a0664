//! How a pass is launched, and what comes back from it.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::Logprobs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    /// Executes the operations as they are called.
    Direct,
    /// Promises that passes with this number and the same staged batch call the same operations on the same memory,
    /// so that CUDA may record one as a graph and replay it. `timed` asks for [`Outcome::device_time`].
    Replay { program: u32, timed: bool },
    /// Executes directly, and fills [`Outcome::op_times`].
    TimeEachOp,
}

/// The operations of [`Backend`](super::Backend), for timings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    CopyPages,
    Embed,
    RmsNorm,
    ProjectQkv,
    Attend,
    AddLinear,
    Swiglu,
    GatherReads,
    Pick,
    Tap,
    Standardise,
    Compare,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// One for each read.
    pub picks: Vec<Pick>,
    /// Bytes that went from the device to the host.
    pub host_bytes: usize,
    /// By the device's own clock, when asked for and the device keeps time.
    pub device_time: Option<Duration>,
    /// Each call of an operation, in order, when asked for and the device keeps time.
    pub op_times: Vec<(Op, Duration)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pick {
    pub id: Result<u32, Fault>,
    /// The allowed ids' scores, lowest id first, if the read asked for them.
    pub scores: Vec<f32>,
    /// If its [`Draw`](super::Draw) asked for them, and there is no fault.
    pub logprobs: Option<Logprobs>,
}

/// Why a masked argmax has no answer. A device reports it as a reserved id.
///
/// An allowed -inf beside a finite score is no fault, and neither is anything that the mask hides.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    EmptyMask = u32::MAX,
    NanOrPositiveInfinity = u32::MAX - 1,
    NoFiniteScore = u32::MAX - 2,
}

impl Fault {
    /// Reads the 4 bytes that a device returns for a read.
    pub fn check(id: u32) -> Result<u32, Fault> {
        let faults = [Self::EmptyMask, Self::NanOrPositiveInfinity, Self::NoFiniteScore];
        faults.into_iter().find(|&fault| fault as u32 == id).map_or(Ok(id), Err)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::EmptyMask => "the mask allows no token",
            Self::NanOrPositiveInfinity => "an allowed token's score is NaN or +inf",
            Self::NoFiniteScore => "no allowed token has a finite score",
        })
    }
}

impl std::error::Error for Fault {}

/// A device, as `doctor`, profiles and manifests name it.
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    /// `cpu` or `cuda`.
    pub kind: &'static str,
    pub name: String,
    /// Such as the driver, the clocks, or the instruction set and threads in use.
    pub details: Vec<(&'static str, String)>,
    /// False for a device that reports no clock, as an emulated one does. Times taken on it mean nothing.
    pub keeps_time: bool,
}
