//! Who owns which page of the key/value cache. The keys and values themselves are on the device.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::backend::{PAGE_SLOTS, PageCopy};

/// The free pages. The lowest go out first, so memory that the work never needs is never touched.
#[derive(Clone)]
pub(super) struct PagePool(Arc<Mutex<BTreeSet<u32>>>);

/// Shared by reference count; the last owner's drop returns it to the pool.
pub(super) struct Page {
    pub number: u32,
    pool: PagePool,
}

impl Drop for Page {
    fn drop(&mut self) {
        self.pool.free().insert(self.number);
    }
}

impl PagePool {
    pub fn new(pages: usize) -> Self {
        Self(Arc::new(Mutex::new((0..pages as u32).collect())))
    }

    fn free(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.0.lock().expect("nothing panics while it holds the free list")
    }

    pub fn take(&self) -> Option<Page> {
        self.free().pop_first().map(|number| Page { number, pool: self.clone() })
    }

    /// A sequence that starts as `prefix` and has room for `more` entries, or `None` while too few pages are free.
    /// All its pages are taken now, so work that has started never runs out.
    pub fn fork(&self, prefix: &Sequence, more: usize) -> Option<Sequence> {
        let full_pages = prefix.entries / PAGE_SLOTS;
        let own_pages = (prefix.entries + more).div_ceil(PAGE_SLOTS) - full_pages;
        let mut free = self.free();
        if free.len() < own_pages {
            return None;
        }
        let own = std::iter::from_fn(|| free.pop_first()).map(|number| Arc::new(Page { number, pool: self.clone() }));
        Some(Sequence {
            pages: prefix.pages[..full_pages].iter().cloned().chain(own.take(own_pages)).collect(),
            entries: prefix.entries,
            page_to_copy: (!prefix.entries.is_multiple_of(PAGE_SLOTS)).then(|| prefix.pages[full_pages].clone()),
        })
    }
}

/// Computed tokens, as a list of pages. Clones share the pages.
#[derive(Clone, Default)]
pub struct Sequence {
    pages: Vec<Arc<Page>>,
    entries: usize,
    /// The prefix's last page, which is only partly full, until this sequence has its own copy to write on.
    page_to_copy: Option<Arc<Page>>,
}

impl Sequence {
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// The copy to make before the first new entry is written.
    pub(super) fn take_copy(&mut self) -> Option<PageCopy> {
        let from = self.page_to_copy.take()?.number;
        Some(PageCopy { from, to: self.pages[self.entries / PAGE_SLOTS].number })
    }

    /// Adds an entry and returns its slot in the cache.
    pub(super) fn push(&mut self) -> u32 {
        let (page, offset) = (self.entries / PAGE_SLOTS, self.entries % PAGE_SLOTS);
        self.entries += 1;
        self.pages[page].number * PAGE_SLOTS as u32 + offset as u32
    }

    pub(super) fn drop_last(&mut self, entries: usize) {
        self.entries -= entries;
    }

    /// The pages that hold entries.
    pub(super) fn pages(&self) -> impl Iterator<Item = u32> {
        self.pages[..self.entries.div_ceil(PAGE_SLOTS)].iter().map(|page| page.number)
    }
}
