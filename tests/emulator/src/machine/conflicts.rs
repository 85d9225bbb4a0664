//! Decides whether a block may touch global memory that another block of the same launch wrote.
//!
//! It may if the writer published: it fenced after its writes and then updated an atomic, which this block has
//! updated or acquired since. That is the pattern in which the last block to finish gathers the others' results.

use std::collections::HashSet;

/// Counts the blocks of all launches, from 1.
pub type Serial = u32;

/// What an access promises about other blocks' writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Ordering {
    Plain,
    /// `ld.global.nc`, whose cache may miss any write of this launch.
    ReadOnly,
    /// Atomic or volatile: made to be shared.
    Strong,
}

#[derive(Default)]
pub struct Blocks {
    /// The running block.
    pub current: Serial,
    /// The last block of the launch before.
    pub before_launch: Serial,
    /// This launch's blocks so far, in the order in which they ran.
    records: Vec<Record>,
    acquired: HashSet<u64>,
    unfenced_writes: bool,
    /// The last writer found to have published, because the next access mostly asks about the same one.
    trusted: Serial,
}

struct Record {
    place: [u32; 3],
    /// The addresses of the atomics that it published through.
    published: Vec<u64>,
}

impl Blocks {
    pub fn start_launch(&mut self) {
        self.before_launch = self.current;
        self.records.clear();
    }

    pub fn start_block(&mut self, place: [u32; 3]) {
        self.current += 1;
        self.records.push(Record { place, published: Vec::new() });
        self.acquired.clear();
        (self.unfenced_writes, self.trusted) = (false, self.current);
    }

    pub fn wrote(&mut self) {
        self.unfenced_writes = true;
    }

    pub fn fence(&mut self) {
        self.unfenced_writes = false;
    }

    pub fn acquire(&mut self, address: u64) {
        self.acquired.insert(address);
    }

    pub fn publish(&mut self, address: u64) {
        if let Some(record) = self.records.last_mut().filter(|_| !self.unfenced_writes) {
            record.published.push(address);
        }
    }

    /// Checks an access to memory last written by `writer`.
    #[inline(always)]
    pub fn check(&mut self, writer: Serial, ordering: Ordering) -> Result<(), String> {
        match ordering {
            _ if writer <= self.before_launch => Ok(()),
            Ordering::Strong => Ok(()),
            Ordering::Plain if writer == self.current || writer == self.trusted => Ok(()),
            _ => self.check_published(writer, ordering),
        }
    }

    fn check_published(&mut self, writer: Serial, ordering: Ordering) -> Result<(), String> {
        let Record { place, published } = &self.records[(writer - self.before_launch - 1) as usize];
        if ordering == Ordering::ReadOnly {
            return Err(format!("stale read: the read-only cache may miss what block {place:?} wrote in this launch"));
        }
        if !published.iter().any(|address| self.acquired.contains(address)) {
            return Err(format!("conflict between blocks: block {place:?} wrote this, with no fence and atomic since"));
        }
        self.trusted = writer;
        Ok(())
    }
}
