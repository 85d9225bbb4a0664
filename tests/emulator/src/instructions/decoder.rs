//! One instruction as it is decoded. Modifiers are taken off it, and any left at the end make it unknown.

use super::names::{Names, Register, literal};
use crate::machine::{Action, Lanes, Registers, Slot, Value, each_lane, vectorised};
use crate::ptx::Parts;

pub struct Decoder<'a, 'k> {
    pub parts: Parts<'a>,
    pub names: &'a mut Names<'k>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    /// Untyped bits count as unsigned.
    Unsigned(u32),
    Signed(u32),
    F32,
    Half {
        format: Half,
        paired: bool,
    },
    Predicate,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Half {
    F16,
    Bf16,
}

impl Type {
    fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => Self::Predicate,
            "f32" => Self::F32,
            "f16" | "f16x2" => Self::Half { format: Half::F16, paired: name.ends_with("x2") },
            "bf16" | "bf16x2" => Self::Half { format: Half::Bf16, paired: name.ends_with("x2") },
            _ => match name.split_at_checked(1)? {
                ("b" | "u", bits @ ("8" | "16" | "32" | "64")) => Self::Unsigned(bits.parse().ok()?),
                ("s", bits @ ("8" | "16" | "32" | "64")) => Self::Signed(bits.parse().ok()?),
                _ => return None,
            },
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Unsigned(bits) | Self::Signed(bits) => bits,
            Self::Half { paired: false, .. } => 16,
            _ => 32,
        }
    }

    /// Keeps the type's bits of `word`, and extends them as its sign says.
    #[inline(always)]
    pub fn extend(self, word: u64) -> u64 {
        let spare = 64 - self.bits();
        if matches!(self, Self::Signed(_)) { ((word << spare) as i64 >> spare) as u64 } else { word << spare >> spare }
    }
}

impl Register {
    #[inline(always)]
    pub fn read(self, registers: &Registers) -> Lanes<u64> {
        if self.wide {
            return registers.read(self.slot);
        }
        let row = registers.row(self.slot);
        each_lane(|lane| u64::from(row[lane]))
    }

    #[inline(always)]
    pub fn write(self, registers: &mut Registers, mask: u32, values: Lanes<u64>) {
        if self.wide {
            registers.write(self.slot, mask, values);
        } else {
            registers.write(self.slot, mask, each_lane(|lane| values[lane] as u32));
        }
    }
}

/// `[base+offset]`
#[derive(Clone, Copy)]
pub struct Address {
    base: Register,
    offset: u64,
}

impl Address {
    #[inline(always)]
    pub fn read(self, registers: &Registers) -> Lanes<u64> {
        let (bases, width) = (self.base.read(registers), if self.base.wide { u64::MAX } else { u32::MAX.into() });
        each_lane(|lane| bases[lane].wrapping_add(self.offset) & width)
    }
}

impl<'a> Decoder<'a, '_> {
    /// Takes the first modifier that `parse` accepts.
    pub fn take<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let modifiers = &mut self.parts.modifiers;
        let (index, value) = modifiers.iter().enumerate().find_map(|(index, name)| Some((index, parse(name)?)))?;
        modifiers.remove(index);
        Some(value)
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take(|name| names.contains(&name).then_some(name))
    }

    pub fn has(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub fn require(&mut self, names: &[&str]) -> Option<()> {
        names.iter().all(|name| self.has(name)).then_some(())
    }

    pub fn take_type(&mut self) -> Option<Type> {
        self.take(Type::parse)
    }

    pub fn register(&mut self, operand: usize) -> Option<Register> {
        self.names.resolve(self.parts.operands.get(operand)?)
    }

    pub fn slot(&mut self, operand: usize) -> Option<Slot> {
        Some(self.register(operand)?.slot)
    }

    /// The registers of `{a, b}` or `a|b`, or a lone one.
    pub fn registers(&mut self, operand: usize) -> Option<Vec<Register>> {
        let list = self.parts.operands.get(operand)?.trim_matches(['{', '}']);
        list.split([',', '|']).map(|name| self.names.resolve(name.trim())).collect()
    }

    pub fn slots<const N: usize>(&mut self, operand: usize) -> Option<[Slot; N]> {
        Some(<[Register; N]>::try_from(self.registers(operand)?).ok()?.map(|register| register.slot))
    }

    pub fn literal(&self, operand: usize) -> Option<u64> {
        literal(self.parts.operands.get(operand)?)
    }

    pub fn address(&mut self, operand: usize) -> Option<Address> {
        let inside = self.parts.operands.get(operand)?.strip_prefix('[')?.strip_suffix(']')?;
        let (base, offset) = inside.split_once('+').unwrap_or((inside, "0"));
        Some(Address { base: self.names.resolve(base.trim())?, offset: literal(offset.trim())? })
    }

    /// The instruction `d, a, b, c` with `d = compute(a, b, c)` in each lane. An operand that it lacks is zero.
    pub fn lanewise<A: Value, B: Value, C: Value, D: Value>(
        &mut self,
        compute: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) -> Option<Action> {
        let [d, a, b, c] = self.first_slots()?;
        Some(Action::Run(vectorised(
            #[inline(always)]
            move |warp, _, mask| {
                let registers = &mut warp.registers;
                let (a, b, c) = (registers.read(a), registers.read(b), registers.read(c));
                registers.write(d, mask, each_lane(|lane| compute(a[lane], b[lane], c[lane])));
                Ok(())
            },
        )))
    }

    /// For instructions too rare to be worth compiling as vectors. Their operands are given as 64-bit words.
    pub fn plain(&mut self, compute: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Option<Action> {
        let result = self.register(0)?;
        let sources = (1..self.parts.operands.len()).map(|operand| self.register(operand)).collect::<Option<_>>()?;
        Some(plain(result, sources, Box::new(compute)))
    }

    fn first_slots(&mut self) -> Option<[Slot; 4]> {
        let mut slots = [self.names.constant(0).slot; 4];
        for operand in 0..self.parts.operands.len() {
            *slots.get_mut(operand)? = self.slot(operand)?;
        }
        Some(slots)
    }
}

pub fn plain(result: Register, sources: Vec<Register>, compute: Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>) -> Action {
    Action::Run(Box::new(move |warp, _, mask| {
        let mut operands = [[0; 32]; 4];
        operands.iter_mut().zip(&sources).for_each(|(values, source)| *values = source.read(&warp.registers));
        let [a, b, c, d] = &operands;
        result.write(&mut warp.registers, mask, each_lane(|lane| compute([a[lane], b[lane], c[lane], d[lane]])));
        Ok(())
    }))
}
