//! A warp's registers. Each is a row of 32 words, one a lane, so that an instruction is a loop the compiler vectorises.

pub const LANES: usize = 32;
pub type Lanes<T> = [T; LANES];
/// A set of lanes, one bit each.
pub type Mask = u32;
pub const ALL: Mask = Mask::MAX;
/// A row's index. A 64-bit register has its low words there and its high words in the next row.
pub type Slot = usize;

/// The lanes of a mask, in order.
#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Like `array::from_fn`, but certain to be inlined, and so compiled with the caller's vector instructions.
#[inline(always)]
pub fn each_lane<T: Copy + Default>(value: impl Fn(usize) -> T) -> Lanes<T> {
    let mut values = [T::default(); LANES];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

/// The lanes for which `test` holds.
#[inline(always)]
pub fn lanes_where(test: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for lane in 0..LANES {
        mask |= Mask::from(test(lane)) << lane;
    }
    mask
}

/// A type that an instruction can see a register as.
pub trait Value: Copy + Default + PartialOrd + Send + Sync + 'static {
    const WIDE: bool = size_of::<Self>() == 8;
    fn from_word(word: u64) -> Self;
    fn word(self) -> u64;
}

macro_rules! values {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Value for $type {
            #[inline(always)]
            fn from_word(word: u64) -> Self {
                $from(word)
            }
            #[inline(always)]
            fn word(self) -> u64 {
                $to(self)
            }
        }
    )*};
}

values! {
    bool: |word| word as u32 != 0, u64::from;
    u16: |word| word as u16, u64::from;
    u32: |word| word as u32, u64::from;
    u64: |word| word, u64::from;
    i16: |word| word as i16, |value| value as u64;
    i32: |word| word as i32, |value| value as u64;
    i64: |word| word as i64, |value| value as u64;
    f32: |word| f32::from_bits(word as u32), |value: f32| u64::from(value.to_bits());
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Row(Lanes<u32>);

#[derive(Default)]
pub struct Registers(Vec<Row>);

impl Registers {
    /// Makes room for `slots` rows. Like a card's, they hold whatever the last kernel left.
    pub fn reserve(&mut self, slots: usize) {
        self.0.resize(slots.max(self.0.len()), Row([0; LANES]));
    }

    #[inline(always)]
    pub fn row(&self, slot: Slot) -> &Lanes<u32> {
        &self.0[slot].0
    }

    #[inline(always)]
    pub fn read<T: Value>(&self, slot: Slot) -> Lanes<T> {
        let low = self.row(slot);
        let high = if T::WIDE { self.row(slot + 1) } else { &[0; LANES] };
        each_lane(|lane| T::from_word(u64::from(high[lane]) << 32 | u64::from(low[lane])))
    }

    #[inline(always)]
    pub fn write<T: Value>(&mut self, slot: Slot, mask: Mask, values: Lanes<T>) {
        self.write_row(slot, mask, each_lane(|lane| values[lane].word() as u32));
        if T::WIDE {
            self.write_row(slot + 1, mask, each_lane(|lane| (values[lane].word() >> 32) as u32));
        }
    }

    #[inline(always)]
    fn write_row(&mut self, slot: Slot, mask: Mask, new: Lanes<u32>) {
        let old = &mut self.0[slot].0;
        *old =
            if mask == ALL { new } else { each_lane(|lane| if mask & 1 << lane != 0 { new[lane] } else { old[lane] }) };
    }

    /// The lanes in which a predicate is true.
    #[inline(always)]
    pub fn truth(&self, slot: Slot) -> Mask {
        let row = self.row(slot);
        lanes_where(|lane| row[lane] != 0)
    }
}
