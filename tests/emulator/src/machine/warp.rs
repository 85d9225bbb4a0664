//! Runs one warp from barrier to barrier, following lanes that branch apart until they meet again.

use super::async_copy::AsyncCopies;
use super::{Action, Block, Fault, LANES, Mask, Program, Registers, lanes};

/// Blocks and warps take turns, so a loop that waits for another one would never end.
const MOST_BRANCHES: u32 = 1 << 25;

#[derive(Default)]
pub struct Warp {
    /// Within its block.
    pub index: usize,
    pub registers: Registers,
    /// The lanes' stacks, one after another. A byte is `None` until written.
    pub local: Vec<Option<u8>>,
    pub copies: AsyncCopies,
    /// The lanes that have not exited.
    pub live: Mask,
    paths: Vec<Path>,
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
struct Path {
    at: usize,
    lanes: Mask,
    /// The instruction needs lanes that are elsewhere.
    waiting: bool,
}

impl Warp {
    pub fn start(&mut self, lanes: Mask, local_bytes: usize) {
        self.live = lanes;
        self.paths.clear();
        self.add_path(0, lanes, false);
        self.copies = AsyncCopies::default();
        self.local.clear();
        self.local.resize(local_bytes * LANES, None);
    }

    /// Returns the barrier that the warp stopped at, or `None` if it has exited. A fault comes with its instruction.
    ///
    /// The path that is furthest behind always goes first, which joins the two sides of a branch where they meet.
    pub fn run(&mut self, program: &Program, block: &mut Block) -> Result<Option<usize>, (usize, Fault)> {
        let mut branches = 0;
        while let Some(Path { mut at, lanes: mut here, .. }) = self.next_path()? {
            let next_path =
                self.paths.iter().map(|path| path.at).filter(|&other| other > at).min().unwrap_or(usize::MAX);
            let mut waiting = false;
            while at < next_path && here != 0 {
                let instruction = &program.instructions[at];
                let active = here
                    & instruction.guard.map_or(here, |(slot, wanted)| {
                        if wanted { self.registers.truth(slot) } else { !self.registers.truth(slot) }
                    });
                match &instruction.action {
                    _ if active == 0 => {}
                    Action::Run(operation) => operation(self, block, active).map_err(|fault| (at, fault))?,
                    Action::Together { members, operation } => {
                        let members = self.registers.row(*members);
                        waiting =
                            active != self.live && lanes(active).any(|lane| members[lane] & self.live & !active != 0);
                        if waiting {
                            break;
                        }
                        operation(self, block, active).map_err(|fault| (at, fault))?;
                    }
                    Action::Barrier(_) if active == self.live => {
                        self.add_path(at + 1, active, false);
                        return Ok(Some(at));
                    }
                    Action::Barrier(_) => {
                        waiting = true;
                        break;
                    }
                    &Action::Branch(target) => {
                        branches += 1;
                        if branches > MOST_BRANCHES {
                            return Err((
                                at,
                                Fault::of(active, "endless loop: is it waiting for another warp or block?"),
                            ));
                        }
                        if active == here {
                            at = target;
                            continue;
                        }
                        self.add_path(target, active, false);
                        (at, here) = (at + 1, here & !active);
                        break;
                    }
                    Action::Exit => {
                        (self.live, here) = (self.live & !active, here & !active);
                        self.paths.iter_mut().for_each(|path| path.waiting = false);
                    }
                }
                at += 1;
            }
            self.add_path(at, here, waiting);
        }
        Ok(None)
    }

    fn add_path(&mut self, at: usize, lanes: Mask, waiting: bool) {
        if lanes == 0 {
            return;
        }
        match self.paths.iter_mut().find(|path| path.at == at) {
            Some(path) => *path = Path { at, lanes: path.lanes | lanes, waiting: false },
            None => self.paths.push(Path { at, lanes, waiting }),
        }
    }

    fn next_path(&mut self) -> Result<Option<Path>, (usize, Fault)> {
        let first = (0..self.paths.len()).min_by_key(|&index| (self.paths[index].waiting, self.paths[index].at));
        match first.map(|index| self.paths.swap_remove(index)) {
            Some(path) if path.waiting => {
                Err((path.at, Fault::of(path.lanes, "divergent synchronisation: it waits for lanes that never arrive")))
            }
            path => Ok(path),
        }
    }
}
