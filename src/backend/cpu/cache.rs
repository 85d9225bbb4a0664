//! The pool of keys and values.

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::memory::{Array, Disjoint, Paging};
use super::pool::Pool;
use crate::backend::{CacheShape, HEAD_SIZES, PAGE_SLOTS, PageCopy};

pub const LARGEST_HEAD: usize = HEAD_SIZES[HEAD_SIZES.len() - 1];

/// `[layers, key/value heads, pages]` of sheets. A *sheet* holds one head of one page: its keys as
/// `[head size, PAGE_SLOTS]`, then its values as `[PAGE_SLOTS, head size]`.
///
/// Keys are transposed so that a vector scores many entries with no sum across lanes. A sheet fills whole pages of
/// the system's, so a page of the cache costs no memory until it is first written.
pub struct Cache {
    sheets: Array<f16>,
    pub(super) shape: CacheShape,
}

fn sheet_len(shape: &CacheShape) -> usize {
    2 * PAGE_SLOTS * shape.heads.size
}

fn sheet_start(shape: &CacheShape, layer: usize, head: usize, page: usize) -> usize {
    assert!(page < shape.pages, "page {page} lies outside a cache of {}", shape.pages);
    ((layer * shape.heads.key_value + head) * shape.pages + page) * sheet_len(shape)
}

impl Cache {
    pub(super) fn new(shape: &CacheShape) -> Result<Self> {
        let len = (shape.layers * shape.heads.key_value * sheet_len(shape)).saturating_mul(shape.pages);
        Ok(Self { sheets: Array::zeroed(len, Paging::Small)?, shape: *shape })
    }

    pub(super) fn copy_pages(&mut self, pool: &Pool, copies: &[PageCopy]) {
        let CacheWriter { sheets, shape } = self.writer();
        pool.split(if copies.is_empty() { 0 } else { shape.layers }, 1, |layers| {
            for head in 0..shape.heads.key_value {
                for copy in copies {
                    assert_ne!(copy.from, copy.to, "a page cannot be copied onto itself");
                    let [from, to] = [copy.from, copy.to].map(|page| {
                        let start = sheet_start(&shape, layers.start, head, page as usize);
                        // SAFETY: each layer is claimed once, and the two pages differ.
                        unsafe { sheets.part(start..start + sheet_len(&shape)) }
                    });
                    to.copy_from_slice(from);
                }
            }
        });
    }

    /// One head of the sequence that lists `pages`.
    pub(super) fn history<'a>(&'a self, layer: usize, head: usize, pages: &'a [u32]) -> History<'a> {
        let start = sheet_start(&self.shape, layer, head, 0);
        let sheets = &self.sheets[start..][..self.shape.pages * sheet_len(&self.shape)];
        History { sheets, pages, head_size: self.shape.heads.size }
    }

    pub(super) fn writer(&mut self) -> CacheWriter<'_> {
        CacheWriter { sheets: Disjoint::new(&mut self.sheets), shape: self.shape }
    }
}

/// One head's keys and values, by a sequence's entries.
#[derive(Clone, Copy)]
pub struct History<'a> {
    sheets: &'a [f16],
    pages: &'a [u32],
    pub head_size: usize,
}

impl<'a> History<'a> {
    #[inline(always)]
    pub fn sheet(&self, entry: usize) -> &'a [f16] {
        let len = 2 * PAGE_SLOTS * self.head_size;
        &self.sheets[self.pages[entry / PAGE_SLOTS] as usize * len..][..len]
    }

    /// The keys of the page that holds `entry`, by dimension.
    #[inline(always)]
    pub fn keys(&self, entry: usize) -> &'a [[f16; PAGE_SLOTS]] {
        &self.sheet(entry).as_chunks().0[..self.head_size]
    }

    /// The values of `count` entries of one page, from `entry` on.
    #[inline(always)]
    pub fn values(&self, entry: usize, count: usize) -> &'a [f16] {
        &self.sheet(entry)[(PAGE_SLOTS + entry % PAGE_SLOTS) * self.head_size..][..count * self.head_size]
    }
}

/// A [`Cache`] that the tasks of one job write to.
pub struct CacheWriter<'a> {
    sheets: Disjoint<'a, f16>,
    shape: CacheShape,
}

impl CacheWriter<'_> {
    /// # Safety
    /// No other task may write the key of this head and slot.
    pub unsafe fn write_key(&self, layer: usize, head: usize, slot: usize, key: &[f32]) {
        let rounded = &mut [f16::ZERO; LARGEST_HEAD][..key.len()];
        rounded.convert_from_f32_slice(key);
        let start = sheet_start(&self.shape, layer, head, slot / PAGE_SLOTS) + slot % PAGE_SLOTS;
        for (place, &value) in (start..).step_by(PAGE_SLOTS).zip(&*rounded) {
            // SAFETY: the place belongs to this key.
            unsafe { self.sheets.part(place..place + 1)[0] = value };
        }
    }

    /// # Safety
    /// No other task may write the value of this head and slot.
    pub unsafe fn write_value(&self, layer: usize, head: usize, slot: usize, value: &[f32]) {
        let sheet = sheet_start(&self.shape, layer, head, slot / PAGE_SLOTS);
        let start = sheet + (PAGE_SLOTS + slot % PAGE_SLOTS) * value.len();
        // SAFETY: the range belongs to this value.
        unsafe { self.sheets.part(start..start + value.len()) }.convert_from_f32_slice(value);
    }
}
