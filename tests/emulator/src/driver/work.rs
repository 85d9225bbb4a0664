//! What a stream or a graph holds, and how it is carried out.

use std::sync::{Arc, OnceLock};

use super::context::Position;
use crate::instructions;
use crate::log::{Direction, Event};
use crate::machine::{Geometry, Global, Machine, Program};
use crate::ptx::Kernel;

pub struct Code {
    pub kernel: Kernel,
    /// Decoded at the first launch.
    pub program: OnceLock<Program>,
}

#[derive(Clone)]
pub enum Work {
    Launch {
        code: Arc<Code>,
        geometry: Geometry,
        parameters: Vec<u8>,
    },
    /// From pageable memory, which the driver reads at once.
    Upload {
        to: u64,
        data: Vec<u8>,
    },
    /// Between device or pinned memory, which is read only when the copy runs.
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    Fill {
        to: u64,
        value: u8,
        bytes: usize,
    },
    Free(u64),
    /// The context sees to this one.
    Wait(Position),
}

impl Work {
    pub fn run(&self, machine: &mut Machine) -> Result<(), String> {
        let in_copy = |problem| format!("in a copy: {problem}");
        match *self {
            Self::Launch { ref code, geometry, ref parameters } => {
                let program = code.program.get_or_init(|| instructions::decode(&code.kernel));
                Event::Launch(machine.launch(&code.kernel, program, geometry, parameters)?).record();
            }
            Self::Upload { to, ref data } => {
                machine.global.destination(to, data.len()).map_err(in_copy)?.copy_from_slice(data);
                Event::Copy { bytes: data.len(), direction: Direction::ToDevice }.record();
            }
            Self::Copy { to, from, bytes } => {
                let data = machine.global.source(from, bytes).map_err(in_copy)?.to_vec();
                machine.global.destination(to, bytes).map_err(in_copy)?.copy_from_slice(&data);
                let direction = match (Global::is_on_device(from), Global::is_on_device(to)) {
                    (_, false) => Direction::ToHost,
                    (false, true) => Direction::ToDevice,
                    (true, true) => Direction::OnDevice,
                };
                Event::Copy { bytes, direction }.record();
            }
            Self::Fill { to, value, bytes } => {
                machine.global.fill(to, bytes, value).map_err(|problem| format!("in a memset: {problem}"))?;
                Event::Fill { bytes }.record();
            }
            Self::Free(address) => machine.global.free(address),
            Self::Wait(_) => {}
        }
        Ok(())
    }
}
