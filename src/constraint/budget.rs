//! A limit on the work of compiling. It counts steps, not seconds, so that a busy machine refuses nothing more.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Result, ensure};

/// A step is at most about 100 ns and 30 bytes.
const MAX_STEPS: usize = 4_000_000;

/// Clones spend from the same purse.
#[derive(Clone)]
pub struct Budget(Rc<Cell<usize>>);

impl Default for Budget {
    fn default() -> Self {
        Self::of(MAX_STEPS)
    }
}

impl Budget {
    pub fn of(steps: usize) -> Self {
        Self(Rc::new(Cell::new(steps)))
    }

    pub fn left(&self) -> usize {
        self.0.get()
    }

    pub fn spend(&self, steps: usize) -> Result<()> {
        let left = self.left();
        self.0.set(left.saturating_sub(steps));
        ensure!(steps <= left, "compiling it passes the limit of {MAX_STEPS} steps; make it smaller or simpler");
        Ok(())
    }
}
