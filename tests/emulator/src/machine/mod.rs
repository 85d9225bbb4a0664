//! The device: it runs a launch one block at a time, and a block one warp at a time.

mod async_copy;
mod block;
mod conflicts;
mod global;
mod program;
mod registers;
mod shared;
pub mod tensor_core;
mod traffic;
mod warp;

pub use block::{Block, Space, Words};
pub use conflicts::Ordering;
pub use global::Global;
pub use program::{Action, Fault, Instruction, Operation, Poll, Program, Special, vectorised};
pub use registers::{ALL, LANES, Lanes, Mask, Registers, Slot, Value, each_lane, lanes, lanes_where};
pub use warp::Warp;

use crate::log::{KernelRun, Traffic};
use crate::ptx::Kernel;
use crate::settings::SETTINGS;
use shared::Shared;

#[derive(Clone, Copy)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: usize,
}

impl Geometry {
    pub fn threads(&self) -> usize {
        self.block.iter().map(|&size| size as usize).product()
    }
}

pub struct Machine {
    pub global: Global,
    shared: Shared,
    warps: Vec<Warp>,
    block_order: fastrand::Rng,
}

/// The coordinates of the thread or block with this number.
fn coordinates(number: usize, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let number = number as u32;
    [number % x, number / x % y, number / x / y]
}

impl Machine {
    pub fn new() -> Self {
        let block_order = fastrand::Rng::with_seed(SETTINGS.seed.unwrap_or(0));
        Self { global: Global::default(), shared: Shared::default(), warps: Vec::new(), block_order }
    }

    /// Runs a kernel to its end, or to a fault, whose report names the kernel, thread and instruction.
    pub fn launch(
        &mut self,
        kernel: &Kernel,
        program: &Program,
        geometry: Geometry,
        parameters: &[u8],
    ) -> Result<KernelRun, String> {
        let threads = geometry.threads();
        let mut order: Vec<usize> = (0..geometry.grid.iter().map(|&size| size as usize).product()).collect();
        self.block_order.shuffle(&mut order);
        self.warps.resize_with(self.warps.len().max(threads.div_ceil(LANES)), Warp::default);
        let warps = &mut self.warps[..threads.div_ceil(LANES)];
        for (index, warp) in warps.iter_mut().enumerate() {
            warp.index = index;
            warp.registers.reserve(program.slots);
            program.constants.iter().for_each(|&(slot, value)| warp.registers.write(slot, ALL, [value; LANES]));
        }
        let run = KernelRun {
            kernel: kernel.name.clone(),
            blocks: order.len(),
            threads,
            shared_bytes: kernel.shared.bytes + geometry.dynamic_shared_bytes,
            global_bytes_read: 0,
            host_bytes_written: 0,
            traffic: SETTINGS.traffic.then(Traffic::default),
        };
        self.global.blocks.start_launch();
        let mut block = Block { global: &mut self.global, shared: &mut self.shared, parameters, run };
        for number in order {
            let place = coordinates(number, geometry.grid);
            block.global.blocks.start_block(place);
            block.shared.start_block(block.run.shared_bytes);
            for warp in warps.iter_mut() {
                let first_thread = warp.index * LANES;
                warp.start(lanes_where(|lane| first_thread + lane < threads), kernel.local.bytes);
                set_specials(warp, program, geometry, place);
            }
            run_block(warps, program, &mut block).map_err(|(warp, at, Fault { lane, problem })| {
                let thread = coordinates(warp * LANES + lane, geometry.block);
                let (name, text) = (&kernel.name, &program.instructions[at].text);
                format!("kernel {name}, block {place:?}, thread {thread:?}, at `{text}`: {problem}")
            })?;
        }
        Ok(block.run)
    }
}

fn set_specials(warp: &mut Warp, program: &Program, geometry: Geometry, block: [u32; 3]) {
    for &(slot, special) in &program.specials {
        let values = each_lane(|lane| match special {
            Special::Thread(axis) => coordinates(warp.index * LANES + lane, geometry.block)[axis],
            Special::BlockSize(axis) => geometry.block[axis],
            Special::Block(axis) => block[axis],
            Special::GridSize(axis) => geometry.grid[axis],
            Special::Lane => lane as u32,
        });
        warp.registers.write(slot, ALL, values);
    }
}

/// A fault comes with its warp and instruction.
fn run_block(warps: &mut [Warp], program: &Program, block: &mut Block) -> Result<(), (usize, usize, Fault)> {
    loop {
        let mut barrier = None;
        for warp in warps.iter_mut() {
            let stop = warp.run(program, block).map_err(|(at, fault)| (warp.index, at, fault))?;
            if let Some(at) = stop.filter(|&at| *barrier.get_or_insert(at) != at) {
                let problem = "divergent synchronisation: other warps wait at a different barrier";
                return Err((warp.index, at, Fault::of(warp.live, problem)));
            }
        }
        let Some(at) = barrier else { return Ok(()) };
        block.shared.synchronize_block();
        if let Action::Barrier(Some(poll)) = program.instructions[at].action {
            let ayes = warps.iter().map(|warp| (warp.registers.truth(poll.vote) & warp.live).count_ones()).sum();
            let outcome = (poll.outcome)(ayes, warps.iter().map(|warp| warp.live.count_ones()).sum());
            warps.iter_mut().for_each(|warp| warp.registers.write(poll.result, ALL, [outcome; LANES]));
        }
    }
}
