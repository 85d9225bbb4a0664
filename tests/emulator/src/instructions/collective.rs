//! Instructions that lanes execute together: barriers, shuffles, votes and the tensor cores'.

use super::access::combiner;
use super::decoder::{Decoder, Half, Type};
use crate::machine::{
    ALL, Action, Fault, LANES, Mask, Operation, Ordering, Poll, Space, each_lane, lanes, lanes_where, tensor_core,
    vectorised,
};

pub fn decode(d: &mut Decoder) -> Option<Action> {
    let name = d.parts.name;
    match name {
        "bar" | "barrier" if !d.has("warp") => return barrier(d),
        "activemask" => {
            let result = d.require(&["b32"]).and(d.slot(0))?;
            return Some(Action::Run(Box::new(move |warp, _, mask| {
                warp.registers.write(result, mask, [mask; LANES]);
                Ok(())
            })));
        }
        _ => d.require(&["sync"])?,
    }
    // An aligned instruction needs the whole warp. The others name their lanes in their last operand.
    let members = if d.has("aligned") {
        d.names.constant(ALL.into()).slot
    } else {
        d.slot(d.parts.operands.len().checked_sub(1)?)?
    };
    let operation = match name {
        "bar" => vectorised(|warp, block, _| {
            block.shared.synchronize_warp(warp.index);
            Ok(())
        }),
        "shfl" => shuffle(d)?,
        "vote" => vote(d)?,
        "redux" => reduce(d)?,
        "mma" => multiply(d)?,
        "ldmatrix" => load_tiles(d)?,
        "movmatrix" => transpose(d)?,
        _ => return None,
    };
    Some(Action::Together { members, operation })
}

/// Only the barrier of the whole block is known.
fn barrier(d: &mut Decoder) -> Option<Action> {
    _ = (d.has("cta"), d.has("aligned"));
    if d.has("sync") {
        return (d.parts.operands == ["0"]).then_some(Action::Barrier(None));
    }
    d.require(&["red"]).and(d.take_type()).filter(|_| d.parts.operands.len() == 3 && d.literal(1) == Some(0))?;
    let outcome: fn(u32, u32) -> u32 = match d.one_of(&["popc", "and", "or"])? {
        "popc" => |ayes, _| ayes,
        "and" => |ayes, all| (ayes == all).into(),
        _ => |ayes, _| (ayes > 0).into(),
    };
    Some(Action::Barrier(Some(Poll { result: d.slot(0)?, vote: d.slot(2)?, outcome })))
}

fn shuffle(d: &mut Decoder) -> Option<Operation> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mode {
        Up,
        Down,
        Butterfly,
        Index,
    }
    let mode = d.take(|name| match name {
        "up" => Some(Mode::Up),
        "down" => Some(Mode::Down),
        "bfly" => Some(Mode::Butterfly),
        "idx" => Some(Mode::Index),
        _ => None,
    })?;
    d.require(&["b32"])?;
    let (results, value, step, bounds) = (d.registers(0)?, d.slot(1)?, d.slot(2)?, d.slot(3)?);
    Some(vectorised(
        #[inline(always)]
        move |warp, _, mask| {
            let registers = &mut warp.registers;
            let (values, steps, bounds) =
                (registers.read::<u32>(value), registers.read::<i32>(step), registers.read::<i32>(bounds));
            // Negative where the source would be outside the lane's segment, so that it keeps its own value.
            let wanted = each_lane(|lane| {
                let (step, segment, own) = (steps[lane] & 31, bounds[lane] >> 8 & 31, lane as i32);
                let bound = own & segment | bounds[lane] & 31 & !segment;
                let source = match mode {
                    Mode::Up => own - step,
                    Mode::Down => own + step,
                    Mode::Butterfly => own ^ step,
                    Mode::Index => own & segment | step & !segment,
                };
                let is_inside = if mode == Mode::Up { source >= bound } else { source <= bound };
                if is_inside { source } else { -1 }
            });
            let sources = each_lane(|lane| if wanted[lane] < 0 { lane } else { wanted[lane] as usize % LANES });
            if mask != ALL
                && let absent @ 1.. = mask & lanes_where(|lane| mask >> sources[lane] & 1 == 0)
            {
                return Err(Fault::of(absent, "shuffle from a lane that takes no part"));
            }
            registers.write(results[0].slot, mask, each_lane(|lane| values[sources[lane] % LANES]));
            if let Some(in_range) = results.get(1) {
                registers.write(in_range.slot, mask, each_lane(|lane| wanted[lane] >= 0));
            }
            Ok(())
        },
    ))
}

fn vote(d: &mut Decoder) -> Option<Operation> {
    let outcome: fn(Mask, Mask) -> u32 = match d.one_of(&["ballot", "all", "any", "uni"])? {
        "ballot" => |ayes, _| ayes,
        "all" => |ayes, voters| (ayes == voters).into(),
        "any" => |ayes, _| (ayes != 0).into(),
        _ => |ayes, voters| (ayes == 0 || ayes == voters).into(),
    };
    d.take_type()?;
    let (result, predicate, members) = (d.slot(0)?, d.slot(1)?, d.slot(2)?);
    Some(Box::new(move |warp, _, mask| {
        let (ayes, members) = (warp.registers.truth(predicate) & mask, *warp.registers.row(members));
        warp.registers.write(result, mask, members.map(|members| outcome(ayes & members, mask & members)));
        Ok(())
    }))
}

fn reduce(d: &mut Decoder) -> Option<Operation> {
    let (combine, kind) = (d.take(combiner)?, d.take_type()?);
    let (result, value, members) = (d.register(0)?, d.register(1)?, d.slot(2)?);
    Some(Box::new(move |warp, _, mask| {
        let (values, members) = (value.read(&warp.registers), *warp.registers.row(members));
        let mut left = mask;
        while left != 0 {
            let first = left.trailing_zeros() as usize;
            let group = members[first] & mask & !(1 << first);
            let total = lanes(group).fold(values[first], |total, lane| combine(kind, total, values[lane]));
            result.write(&mut warp.registers, group | 1 << first, [total; LANES]);
            left &= !(group | 1 << first);
        }
        Ok(())
    }))
}

#[inline(always)]
fn check_whole_warp(mask: Mask) -> Result<(), Fault> {
    if mask == ALL { Ok(()) } else { Err(Fault::of(mask, "divergent synchronisation: it needs all 32 lanes")) }
}

fn multiply(d: &mut Decoder) -> Option<Operation> {
    fn of_format<const BF16: bool>(result: [usize; 4], a: [usize; 4], b: [usize; 2], c: [usize; 4]) -> Operation {
        vectorised(
            #[inline(always)]
            move |warp, _, mask| {
                check_whole_warp(mask)?;
                let r = &mut warp.registers;
                let mut sums = [r.read(c[0]), r.read(c[1]), r.read(c[2]), r.read(c[3])];
                let (a, b) = ([r.row(a[0]), r.row(a[1]), r.row(a[2]), r.row(a[3])], [r.row(b[0]), r.row(b[1])]);
                tensor_core::multiply_add(&mut sums, a, b, |word| {
                    if BF16 { Half::Bf16 } else { Half::F16 }.widen(word)
                });
                for index in 0..4 {
                    r.write(result[index], ALL, sums[index]);
                }
                Ok(())
            },
        )
    }
    d.require(&["m16n8k16", "row", "col", "f32", "f32"])?;
    let build = match d.take_type().filter(|&kind| d.take_type() == Some(kind))? {
        Type::Half { format: Half::Bf16, .. } => of_format::<true>,
        Type::Half { format: Half::F16, .. } => of_format::<false>,
        _ => return None,
    };
    Some(build(d.slots(0)?, d.slots(1)?, d.slots(2)?, d.slots(3)?))
}

/// Lanes `8t` to `8t + 7` give the addresses of the rows of tile `t`.
fn load_tiles(d: &mut Decoder) -> Option<Operation> {
    d.require(&["m8n8", "b16"]).and(d.one_of(&["x1", "x2", "x4"])).and(d.one_of(&["shared", "shared::cta"]))?;
    let (transposes, tiles, address) = (d.has("trans"), d.registers(0)?, d.address(1)?);
    Some(vectorised(
        #[inline(always)]
        move |warp, block, mask| {
            check_whole_warp(mask)?;
            let (addresses, givers) = (address.read(&warp.registers), ALL >> (LANES - 8 * tiles.len()));
            let rows = block.load::<16>(warp, Space::Shared, &addresses, givers, Ordering::Plain)?;
            for (register, rows) in tiles.iter().zip(rows.as_chunks().0) {
                let tile = tensor_core::tile(rows);
                warp.registers.write(
                    register.slot,
                    ALL,
                    if transposes { tensor_core::transposed(&tile) } else { tile },
                );
            }
            Ok(())
        },
    ))
}

fn transpose(d: &mut Decoder) -> Option<Operation> {
    d.require(&["m8n8", "trans", "b16"])?;
    let (result, source) = (d.slot(0)?, d.slot(1)?);
    Some(Box::new(move |warp, _, mask| {
        check_whole_warp(mask)?;
        warp.registers.write(result, ALL, tensor_core::transposed(warp.registers.row(source)));
        Ok(())
    }))
}
