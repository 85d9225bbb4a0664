//! Memory straight from the system: zeroed, aligned, and free of cost until it is touched.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

use super::pool::{Pool, lock};
use crate::backend::Extent;

pub const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Paging {
    /// For memory that is used here and there, where a huge page would commit far more than is touched.
    Small,
    /// For memory that is streamed, where the system has huge pages.
    Huge,
}

/// A slice that owns its part of an anonymous mapping.
pub struct Array<T> {
    map: Arc<MmapRaw>,
    /// In bytes, and a multiple of [`CACHE_LINE`].
    offset: usize,
    len: usize,
    item: PhantomData<T>,
}

impl<T: Pod> Array<T> {
    pub fn zeroed(len: usize, paging: Paging) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let map = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().with_context(|| {
            format!("cannot reserve {} MB of memory; use a smaller model or batch", bytes.div_ceil(1_000_000))
        })?;
        // Only advice: a system without huge pages refuses it, and the memory works all the same.
        #[cfg(target_os = "linux")]
        let _ =
            map.advise(if paging == Paging::Huge { memmap2::Advice::HugePage } else { memmap2::Advice::NoHugePage });
        #[cfg(not(target_os = "linux"))]
        let _ = paging;
        Ok(Self { map: Arc::new(map.into()), offset: 0, len, item: PhantomData })
    }
}

impl<T: Pod> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the range is aligned, lies in the mapping and belongs to no other array, and any bytes are a `T`.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(self.offset).cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.offset).cast(), self.len) }
    }
}

/// Cuts arrays from large mappings, so that matrices smaller than a huge page get huge pages and waste none.
#[derive(Default)]
pub struct Arena {
    /// What is left of the last mapping, and how many bytes at its start are committed.
    unused: Mutex<Option<(Array<u8>, usize)>>,
}

impl Arena {
    const MAPPING: usize = 128 * HUGE_PAGE;
    /// Bounds the memory that is committed before it is asked for.
    const MOST_PAGES_AHEAD: usize = 8;

    /// Zeroed memory that is about to be written in full.
    pub fn take<T: Pod>(&self, pool: &Pool, len: usize) -> Result<Array<T>> {
        if len >= Self::MAPPING / size_of::<T>() {
            return Array::zeroed(len, Paging::Huge);
        }
        let bytes = (len * size_of::<T>()).next_multiple_of(CACHE_LINE);
        let mut guard = lock(&self.unused);
        let (unused, committed) = match &mut *guard {
            Some(state) if state.0.len >= bytes => state,
            spent => spent.insert((Array::zeroed(Self::MAPPING, Paging::Huge)?, 0)),
        };
        if *committed < bytes {
            let round = pool.threads().min(Self::MOST_PAGES_AHEAD) * HUGE_PAGE;
            let end = unused.len.min(*committed + (bytes - *committed).next_multiple_of(round));
            commit(pool, &mut unused[*committed..end]);
            *committed = end;
        }
        let array = Array { map: Arc::clone(&unused.map), offset: unused.offset, len, item: PhantomData };
        (unused.offset, unused.len, *committed) = (unused.offset + bytes, unused.len - bytes, *committed - bytes);
        Ok(array)
    }
}

/// The system clears a huge page on its first write. Here each thread takes its own, where threads that fill one
/// small matrix would all wait for the same page.
fn commit(pool: &Pool, zeros: &mut [u8]) {
    let (pages, zeros) = (zeros.len() / HUGE_PAGE, Disjoint::new(zeros));
    pool.split(pages, 1, |page| {
        // SAFETY: each page is claimed once. The write is volatile because it changes no value.
        unsafe { zeros.part(page.start * HUGE_PAGE..page.end * HUGE_PAGE).as_mut_ptr().write_volatile(0) }
    });
}

/// Keeps scratch on the stack from straddling cache lines.
#[repr(align(64))]
pub struct Aligned<T>(pub T);

/// A slice that the tasks of one job write to, each in its own places.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrowed: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out only `&mut T`, and the callers of `part` keep those apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrowed: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps this one may be in use.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len, "a task must write inside its buffer");
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

/// Activations, `[lines, width]`, row-major.
pub struct Buffer<T> {
    pub(super) values: Array<T>,
    pub(super) extent: Extent,
    pub(super) width: usize,
}

impl<T: Pod> Buffer<T> {
    #[inline(always)]
    pub(super) fn line(&self, index: usize) -> &[T] {
        &self.values[index * self.width..][..self.width]
    }

    pub(super) fn first_lines(&self, lines: usize) -> &[T] {
        &self.values[..lines * self.width]
    }

    pub(super) fn writer(&mut self) -> Writer<'_, T> {
        Writer { values: Disjoint::new(&mut self.values), width: self.width }
    }
}

/// A [`Buffer`] that the tasks of one job write to.
pub struct Writer<'a, T> {
    values: Disjoint<'a, T>,
    width: usize,
}

impl<'a, T> Writer<'a, T> {
    /// `len` items of a line from `column` on, or as many as it has.
    ///
    /// # Safety
    /// As for [`Disjoint::part`].
    #[inline(always)]
    pub unsafe fn part(&self, line: usize, column: usize, len: usize) -> &'a mut [T] {
        let start = line * self.width;
        // SAFETY: passed on to the caller.
        unsafe { self.values.part(start + column..start + self.width.min(column + len)) }
    }
}
