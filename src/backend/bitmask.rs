//! A set of token ids, in the form that the kernels read.

/// Id `i` is allowed when bit `i % 32` of word `i / 32` is set. Bits past the length are clear.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bitmask {
    words: Vec<u32>,
    width: usize,
}

impl Bitmask {
    /// A mask over ids `0..width` that allows `ids`.
    pub fn new(width: usize, ids: impl IntoIterator<Item = u32>) -> Self {
        let mut words = vec![0; width.div_ceil(32)];
        for id in ids {
            assert!((id as usize) < width, "id {id} lies outside a mask of {width}");
            words[id as usize / 32] |= 1 << (id % 32);
        }
        Self { words, width }
    }

    /// A mask over ids `0..width` from its words. Missing words allow nothing, and bits past the width are dropped.
    pub fn from_words(width: usize, mut words: Vec<u32>) -> Self {
        words.resize(width.div_ceil(32), 0);
        if let Some(last) = words.get_mut(width / 32) {
            *last &= (1 << (width % 32)) - 1;
        }
        Self { words, width }
    }

    /// The number of ids that it rules on.
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn words(&self) -> &[u32] {
        &self.words
    }

    pub fn allows(&self, id: u32) -> bool {
        self.words.get(id as usize / 32).is_some_and(|word| word >> (id % 32) & 1 == 1)
    }

    /// The number of allowed ids.
    pub fn count(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The allowed ids, lowest first.
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.words).flat_map(|(index, &word)| {
            let nonzero = |bits: u32| (bits != 0).then_some(bits);
            std::iter::successors(nonzero(word), move |bits| nonzero(bits & (bits - 1)))
                .map(move |bits| index * 32 + bits.trailing_zeros())
        })
    }
}
