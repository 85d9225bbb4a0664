//! Who uses which mask on the device. Equal masks are stored once, and the last user's drop lets one go.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::{Mask, Runner};
use crate::backend::{Bitmask, MaskId};

#[derive(Default)]
pub(super) struct Masks {
    by_bits: HashMap<Bitmask, Arc<Mask>>,
    /// The users of those that stay for good.
    kept: HashMap<MaskId, Arc<Mask>>,
}

impl Masks {
    /// The mask stays on the device at least as long as what this returns.
    pub fn lend(&mut self, runner: &mut dyn Runner, bits: &Bitmask) -> Result<Arc<Mask>> {
        if let Some(mask) = self.by_bits.get(bits) {
            return Ok(mask.clone());
        }
        let mask = Arc::new(Mask { id: runner.add_mask(bits)?, allowed: bits.count() });
        self.by_bits.insert(bits.clone(), mask.clone());
        Ok(mask)
    }

    pub fn keep(&mut self, runner: &mut dyn Runner, bits: &Bitmask) -> Result<Mask> {
        let mask = self.lend(runner, bits)?;
        Ok(**self.kept.entry(mask.id).or_insert(mask))
    }

    pub fn remove_unused(&mut self, runner: &mut dyn Runner) {
        let unused = self.by_bits.extract_if(|_, mask| Arc::strong_count(mask) == 1);
        unused.for_each(|(_, mask)| runner.remove_mask(mask.id));
    }

    pub fn len(&self) -> usize {
        self.by_bits.len()
    }
}
