//! Loads, stores, asynchronous copies, atomics and fences.

use super::decoder::{Address, Decoder, Type};
use super::integer::number;
use super::names::Register;
use crate::machine::{
    Action, Fault, LANES, Lanes, Mask, Ordering, Registers, Space, Words, each_lane, lanes_where, vectorised,
};

pub fn decode(d: &mut Decoder) -> Option<Action> {
    let space = d.take(|name| match name {
        "global" => Some(Space::Global),
        "shared" | "shared::cta" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" => Some(Space::Parameter),
        _ => None,
    });
    // Hints to caches, which the emulator does not have, and scopes, of which it knows only the widest.
    let is_hint = |name: &str| {
        ["ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2"].contains(&name.split("::").next().unwrap_or(name))
    };
    while d.take(|name| is_hint(name).then_some(())).is_some() {}
    let scope = d.one_of(&["cta", "gpu", "gl", "sys"]);
    let semantics = d.one_of(&["volatile", "relaxed", "acquire", "release", "acq_rel", "sc"]);
    let releases = matches!(semantics, Some("release" | "acq_rel")) && scope != Some("cta");
    match d.parts.name {
        "ld" | "st" => {
            let plain = if d.has("nc") { Ordering::ReadOnly } else { Ordering::Plain };
            load_or_store(d, space, if semantics.is_some() { Ordering::Strong } else { plain }, releases)
        }
        "cp" if space == Some(Space::Shared) => start_copy(d),
        "cp" => wait_or_commit(d),
        "atom" | "red" => atomic(d, space, releases),
        "cvta" => {
            let window = if d.has("to") { space?.window().wrapping_neg() } else { space?.window() };
            d.require(&["u64"])?;
            d.lanewise(move |address: u64, _: u32, _: u32| address.wrapping_add(window))
        }
        name => {
            let is_fence = name != "prefetch" && scope? != "cta";
            Some(Action::Run(Box::new(move |_, block, _| {
                if is_fence {
                    block.global.blocks.fence();
                }
                Ok(())
            })))
        }
    }
}

/// The space that an access goes to, and its addresses there. With no space given, the addresses are generic.
#[inline(always)]
fn resolve(
    address: Address,
    space: Option<Space>,
    registers: &Registers,
    mask: Mask,
) -> Result<(Space, Lanes<u64>), Fault> {
    let addresses = address.read(registers);
    if let Some(space) = space {
        return Ok((space, addresses));
    }
    let space = Space::of_generic(addresses[mask.trailing_zeros() as usize]);
    match mask & lanes_where(|lane| Space::of_generic(addresses[lane]) != space) {
        0 => Ok((space, each_lane(|lane| addresses[lane].wrapping_sub(space.window())))),
        others => Err(Fault::of(others, "unknown access: the lanes' generic addresses are in different spaces")),
    }
}

struct Access {
    space: Option<Space>,
    address: Address,
    ordering: Ordering,
    releases: bool,
    /// The type of each element, and the registers that they go to or come from.
    kind: Type,
    elements: Vec<Register>,
}

fn load_or_store(d: &mut Decoder, space: Option<Space>, ordering: Ordering, releases: bool) -> Option<Action> {
    d.one_of(&["v2", "v4"]);
    let is_load = d.parts.name == "ld";
    let (address, elements) = (d.address(usize::from(is_load))?, d.registers(usize::from(!is_load))?);
    let access = Access { space, address, ordering, releases, kind: d.take_type()?, elements };
    let build = match access.elements.len() as u32 * access.kind.bits() / 8 {
        1 => [Access::store::<1>, Access::load::<1>],
        2 => [Access::store::<2>, Access::load::<2>],
        4 => [Access::store::<4>, Access::load::<4>],
        8 => [Access::store::<8>, Access::load::<8>],
        16 => [Access::store::<16>, Access::load::<16>],
        _ => return None,
    };
    Some(build[usize::from(is_load)](access))
}

impl Access {
    fn load<const N: usize>(self) -> Action {
        Action::Run(vectorised(
            #[inline(always)]
            move |warp, block, mask| {
                let (space, addresses) = resolve(self.address, self.space, &warp.registers, mask)?;
                let values = block.load::<N>(warp, space, &addresses, mask, self.ordering)?;
                let mut words = [[0; LANES]; 4];
                for (index, row) in words.iter_mut().enumerate().take(N.div_ceil(4)) {
                    *row = each_lane(|lane| {
                        let mut word = [0; 4];
                        word[..N.min(4)].copy_from_slice(&values[lane][4 * index..][..N.min(4)]);
                        u32::from_le_bytes(word)
                    });
                }
                self.scatter(&words, &mut warp.registers, mask);
                Ok(())
            },
        ))
    }

    fn store<const N: usize>(self) -> Action {
        Action::Run(vectorised(
            #[inline(always)]
            move |warp, block, mask| {
                let (space, addresses) = resolve(self.address, self.space, &warp.registers, mask)?;
                let words = self.gather(&warp.registers);
                let mut values = [[0; N]; LANES];
                for (lane, value) in values.iter_mut().enumerate() {
                    for (index, row) in words.iter().enumerate().take(N.div_ceil(4)) {
                        value[4 * index..][..N.min(4)].copy_from_slice(&row[lane].to_le_bytes()[..N.min(4)]);
                    }
                }
                if self.releases {
                    block.global.blocks.fence();
                }
                block.store(warp, space, &addresses, mask, self.ordering, &values)
            },
        ))
    }

    #[inline(always)]
    fn scatter(&self, words: &Words, registers: &mut Registers, mask: Mask) {
        let bits = self.kind.bits() as usize;
        for (index, element) in self.elements.iter().enumerate() {
            let (row, shift) = (index * bits / 32, index * bits % 32);
            if bits == if element.wide { 64 } else { 32 } {
                for half in 0..bits / 32 {
                    registers.write(element.slot + half, mask, words[row + half]);
                }
            } else {
                element.write(registers, mask, each_lane(|lane| self.kind.extend((words[row][lane] >> shift).into())));
            }
        }
    }

    #[inline(always)]
    fn gather(&self, registers: &Registers) -> Words {
        let bits = self.kind.bits() as usize;
        let (mut words, kept) = ([[0; LANES]; 4], u32::MAX >> 32_usize.saturating_sub(bits));
        for (index, element) in self.elements.iter().enumerate() {
            let (row, shift) = (index * bits / 32, index * bits % 32);
            for half in 0..bits.div_ceil(32) {
                let values = registers.row(element.slot + half);
                words[row + half] = each_lane(|lane| words[row + half][lane] | (values[lane] & kept) << shift);
            }
        }
        words
    }
}

fn start_copy(d: &mut Decoder) -> Option<Action> {
    fn of_size<const N: usize>(to: Address, from: Address, sizes: usize) -> Action {
        Action::Run(vectorised(
            #[inline(always)]
            move |warp, block, mask| {
                let (to, from, sizes) =
                    (to.read(&warp.registers), from.read(&warp.registers), warp.registers.read(sizes));
                block.start_copy::<N>(warp, &to, &from, &sizes, mask)
            },
        ))
    }
    d.require(&["async", "global"])?;
    let (to, from, sizes) = (d.address(0)?, d.address(1)?, d.slot(d.parts.operands.len().min(4) - 1)?);
    match d.literal(2)? {
        4 => Some(of_size::<4>(to, from, sizes)),
        8 => Some(of_size::<8>(to, from, sizes)),
        16 => Some(of_size::<16>(to, from, sizes)),
        _ => None,
    }
}

fn wait_or_commit(d: &mut Decoder) -> Option<Action> {
    d.require(&["async"])?;
    let (commits, leaves) = match d.one_of(&["commit_group", "wait_group", "wait_all"])? {
        "commit_group" => (true, None),
        "wait_group" => (false, Some(d.literal(0)? as u32)),
        _ => (true, Some(0)),
    };
    Some(Action::Run(vectorised(
        #[inline(always)]
        move |warp, block, mask| {
            if commits {
                warp.copies.commit(mask);
            }
            if let Some(newest) = leaves {
                warp.copies.wait(mask, newest, warp.index, block.shared);
            }
            Ok(())
        },
    )))
}

/// The operations that atomics and `redux` share.
pub fn combiner(name: &str) -> Option<fn(Type, u64, u64) -> u64> {
    Some(match name {
        "add" => |kind, a, b| match kind {
            Type::F32 => (f32::from_bits(a as u32) + f32::from_bits(b as u32)).to_bits().into(),
            _ => a.wrapping_add(b),
        },
        "min" => |kind, a, b| number(kind, a).min(number(kind, b)) as u64,
        "max" => |kind, a, b| number(kind, a).max(number(kind, b)) as u64,
        "and" => |_, a, b| a & b,
        "or" => |_, a, b| a | b,
        "xor" => |_, a, b| a ^ b,
        "exch" | "cas" => |_, _, new| new,
        "inc" => |kind, old, limit| if old >= kind.extend(limit) { 0 } else { old + 1 },
        "dec" => |kind, old, limit| if old == 0 || old > kind.extend(limit) { limit } else { old - 1 },
        _ => return None,
    })
}

fn atomic(d: &mut Decoder, space: Option<Space>, releases: bool) -> Option<Action> {
    if d.parts.name == "red" {
        d.parts.operands.insert(0, "_");
    }
    let compares = d.parts.modifiers.contains(&"cas");
    let (combine, kind) =
        (d.take(combiner)?, d.take_type().filter(|kind| !matches!(kind, Type::Half { .. }) && kind.bits() >= 32)?);
    let (result, address, expected) = (d.register(0)?, d.address(1)?, d.register(2)?);
    let operand = d.register(if compares { 3 } else { 2 })?;
    Some(Action::Run(Box::new(move |warp, block, mask| {
        let (space, addresses) = resolve(address, space, &warp.registers, mask)?;
        let (expected, operands) = (expected.read(&warp.registers), operand.read(&warp.registers));
        let change = |lane: usize, old| {
            if compares && old != kind.extend(expected[lane]) { old } else { combine(kind, old, operands[lane]) }
        };
        if releases {
            block.global.blocks.fence();
        }
        let found = match kind.bits() {
            64 => block.update::<8>(warp, space, &addresses, mask, change)?,
            _ => block.update::<4>(warp, space, &addresses, mask, change)?,
        };
        result.write(&mut warp.registers, mask, found);
        Ok(())
    })))
}
