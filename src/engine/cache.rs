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

    pub fn free_pages(&self) -> usize {
        self.free().len()
    }

    /// A sequence that starts as `prefix` and has room for `more` entries, or `None` while too few pages are free.
    pub fn fork(&self, prefix: &Sequence, more: usize) -> Option<Sequence> {
        let full_pages = prefix.entries() / PAGE_SLOTS;
        let mut fork = Sequence {
            pages: prefix.pages[..full_pages].to_vec(),
            tokens: prefix.tokens.clone(),
            page_to_copy: (!prefix.entries().is_multiple_of(PAGE_SLOTS)).then(|| prefix.pages[full_pages].clone()),
        };
        self.grow(&mut fork, more).then_some(fork)
    }

    /// Gives `sequence` room for `more` entries. Takes nothing, and is false, while too few pages are free.
    pub fn grow(&self, sequence: &mut Sequence, more: usize) -> bool {
        let lacking = (sequence.entries() + more).div_ceil(PAGE_SLOTS).saturating_sub(sequence.pages.len());
        let fits = lacking <= self.free_pages();
        if fits {
            sequence.pages.extend(std::iter::from_fn(|| self.take()).take(lacking).map(Arc::new));
        }
        fits
    }
}

/// Computed tokens, as a list of pages. Clones share the pages.
#[derive(Clone, Default)]
pub struct Sequence {
    pages: Vec<Arc<Page>>,
    /// One for each entry.
    tokens: Vec<u32>,
    /// The prefix's last page, which is only partly full, until this sequence has its own copy to write on.
    page_to_copy: Option<Arc<Page>>,
}

impl Sequence {
    pub fn entries(&self) -> usize {
        self.tokens.len()
    }

    pub(super) fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Its first `entries`, to fork from. They stay as they are while this sequence writes on.
    pub(super) fn start(&self, entries: usize) -> Sequence {
        assert!(self.page_to_copy.is_none(), "only a sequence that has been in a pass has a start to share");
        let pages = self.pages[..entries.div_ceil(PAGE_SLOTS)].to_vec();
        Sequence { pages, tokens: self.tokens[..entries].to_vec(), page_to_copy: None }
    }

    /// Gives up its own pages for `other`'s, as far as the two hold the same first `entries`.
    pub(super) fn share_pages_with(&mut self, other: &Sequence, entries: usize) {
        let full_pages = entries / PAGE_SLOTS;
        self.pages[..full_pages].clone_from_slice(&other.pages[..full_pages]);
    }

    /// The copy to make before the first new entry is written.
    pub(super) fn take_copy(&mut self) -> Option<PageCopy> {
        let from = self.page_to_copy.take()?.number;
        Some(PageCopy { from, to: self.pages[self.entries() / PAGE_SLOTS].number })
    }

    /// Adds an entry and returns its slot in the cache.
    pub(super) fn push(&mut self, token: u32) -> u32 {
        let (page, offset) = (self.entries() / PAGE_SLOTS, self.entries() % PAGE_SLOTS);
        self.tokens.push(token);
        self.pages[page].number * PAGE_SLOTS as u32 + offset as u32
    }

    pub(super) fn drop_last(&mut self, entries: usize) {
        self.tokens.truncate(self.entries() - entries);
    }

    /// The pages that hold entries.
    pub(super) fn pages(&self) -> impl Iterator<Item = u32> {
        self.held().take(self.entries().div_ceil(PAGE_SLOTS))
    }

    /// Those, and then the pages that it has room in.
    pub(super) fn held(&self) -> impl Iterator<Item = u32> {
        self.pages.iter().map(|page| page.number)
    }
}
