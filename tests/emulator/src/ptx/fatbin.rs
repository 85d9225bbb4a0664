//! Finds the PTX among the images of a fatbin.

/// A fatbin starts with a magic number, a version (2 bytes), this header's size (2) and the size of the rest (8).
pub const HEADER_BYTES: usize = 16;
pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const PTX_KIND: usize = 1;

fn field(bytes: &[u8], at: usize, size: usize) -> Option<usize> {
    Some(bytes.get(at..at + size)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

/// The size of the whole fatbin, which the driver is not told.
pub fn size(header: &[u8]) -> Option<usize> {
    Some(field(header, 6, 2)? + field(header, 8, 8)?)
}

/// The first PTX image, unless it is compressed.
pub fn ptx(fatbin: &[u8]) -> Option<&str> {
    // An image starts with its kind (2 bytes), a version (2), its header's size (4) and its payload's size (8).
    let mut images = fatbin.get(field(fatbin, 6, 2)?..)?;
    loop {
        let (payload, rest) = images.get(field(images, 4, 4)?..)?.split_at_checked(field(images, 8, 8)?)?;
        if field(images, 0, 2)? == PTX_KIND {
            return Some(str::from_utf8(payload).ok()?.trim_end_matches('\0'));
        }
        images = rest;
    }
}
