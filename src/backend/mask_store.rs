//! The masks on a device, in whatever form its back end keeps them.

use anyhow::{Context, Result};

use super::MaskId;

pub struct MaskStore<T> {
    stored: Vec<Option<T>>,
    /// The places of removed masks, which are used again first.
    vacant: Vec<u32>,
    /// Those of the batch under way.
    pub in_batch: Vec<T>,
}

impl<T> MaskStore<T> {
    pub fn new() -> Self {
        Self { stored: Vec::new(), vacant: Vec::new(), in_batch: Vec::new() }
    }

    pub fn add(&mut self, mask: T) -> MaskId {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.stored.push(None);
            self.stored.len() as u32 - 1
        });
        self.stored[place as usize] = Some(mask);
        MaskId::Stored(place)
    }

    pub fn remove(&mut self, id: MaskId) {
        if let MaskId::Stored(place) = id
            && self.stored[place as usize].take().is_some()
        {
            self.vacant.push(place);
        }
    }

    pub fn get(&self, id: MaskId) -> Result<&T> {
        let mask = match id {
            MaskId::Stored(place) => self.stored.get(place as usize).and_then(Option::as_ref),
            MaskId::InBatch(place) => self.in_batch.get(place as usize),
        };
        mask.context("a read names a mask that is not on the device")
    }
}
