//! Integer arithmetic and logic.

use super::decoder::{Decoder, Type};
use crate::machine::Action;

/// `d = $result` in the instruction's own integer type, which `$T` names. Shift counts are always 32 bits.
macro_rules! in_type {
    ($decoder:ident, $kind:ident, [$($pattern:pat => $type:ty),*], |$a:pat_param, $b:pat_param, $c:pat_param| $result:expr) => {
        match $kind {
            $($pattern => $decoder.lanewise(|$a: $type, $b: $type, $c: $type| -> $type { $result }),)*
            _ => None,
        }
    };
}

/// For operations whose bits do not depend on the sign. A 16-bit result's upper bits are never read.
macro_rules! signless {
    ($decoder:ident, $kind:ident, $($closure:tt)*) => {
        in_type!($decoder, $kind, [Type::Unsigned(64) | Type::Signed(64) => u64, Type::Unsigned(_) | Type::Signed(_) => u32], $($closure)*)
    };
}

pub fn decode(d: &mut Decoder, kind: Type) -> Option<Action> {
    use Type::{Predicate, Signed, Unsigned};
    let part = d.one_of(&["lo", "hi", "wide"]);
    match (d.parts.name, part, kind) {
        ("and", None, Predicate) => d.lanewise(|a: bool, b: bool, _: bool| a & b),
        ("or", None, Predicate) => d.lanewise(|a: bool, b: bool, _: bool| a | b),
        ("xor", None, Predicate) => d.lanewise(|a: bool, b: bool, _: bool| a ^ b),
        ("not", None, Predicate) => d.lanewise(|a: bool, _: bool, _: bool| !a),
        ("and", None, _) => signless!(d, kind, |a, b, _| a & b),
        ("or", None, _) => signless!(d, kind, |a, b, _| a | b),
        ("xor", None, _) => signless!(d, kind, |a, b, _| a ^ b),
        ("not", None, _) => signless!(d, kind, |a, _, _| !a),
        ("add", None, _) => signless!(d, kind, |a, b, _| a.wrapping_add(b)),
        ("sub", None, _) => signless!(d, kind, |a, b, _| a.wrapping_sub(b)),
        ("neg", None, _) => signless!(d, kind, |a, _, _| a.wrapping_neg()),
        ("mul" | "mad", Some("lo"), _) => signless!(d, kind, |a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        ("mul" | "mad", Some("wide"), Signed(32)) => {
            d.lanewise(|a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c))
        }
        ("mul" | "mad", Some("wide"), Unsigned(32)) => {
            d.lanewise(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).wrapping_add(c))
        }
        ("shl", None, Unsigned(64)) => d.lanewise(|a: u64, count: u32, _: u32| a.unbounded_shl(count)),
        ("shl", None, _) => d.lanewise(|a: u32, count: u32, _: u32| a.unbounded_shl(count)),
        ("shr", None, Unsigned(32)) => d.lanewise(|a: u32, count: u32, _: u32| a.unbounded_shr(count)),
        ("shr", None, Signed(32)) => d.lanewise(|a: i32, count: u32, _: u32| a >> count.min(31)),
        ("min", None, Signed(32)) => d.lanewise(|a: i32, b: i32, _: i32| a.min(b)),
        ("max", None, Signed(32)) => d.lanewise(|a: i32, b: i32, _: i32| a.max(b)),
        (_, _, Predicate) => None,
        ("mul" | "mad", Some(part), _) => {
            let shift = if part == "hi" { kind.bits() } else { 0 };
            d.plain(move |[a, b, c, _]| {
                ((number(kind, a).wrapping_mul(number(kind, b)) >> shift) as u64).wrapping_add(c)
            })
        }
        (_, None, _) => rare(d, kind),
        _ => None,
    }
}

/// The value of an integer of any type.
pub fn number(kind: Type, word: u64) -> i128 {
    if matches!(kind, Type::Signed(_)) { (kind.extend(word) as i64).into() } else { kind.extend(word).into() }
}

fn rare(d: &mut Decoder, kind: Type) -> Option<Action> {
    let (bits, n) = (kind.bits(), move |word| number(kind, word));
    let low_bits = |count: u64| !u64::MAX.unbounded_shl(count as u32 & 0xff);
    match d.parts.name {
        "shr" => d.plain(move |[a, count, ..]| (n(a) >> (count as u32).min(64)) as u64),
        "min" => d.plain(move |[a, b, ..]| n(a).min(n(b)) as u64),
        "max" => d.plain(move |[a, b, ..]| n(a).max(n(b)) as u64),
        "abs" => d.plain(move |[a, ..]| n(a).unsigned_abs() as u64),
        // Division by zero gives an unspecified value and no fault, and idle lanes are computed too.
        "div" => d.plain(move |[a, b, ..]| n(a).checked_div(n(b)).unwrap_or(-1) as u64),
        "rem" => d.plain(move |[a, b, ..]| n(a).checked_rem(n(b)).unwrap_or(-1) as u64),
        "popc" => d.plain(move |[a, ..]| kind.extend(a).count_ones().into()),
        "clz" => d.plain(move |[a, ..]| (kind.extend(a).leading_zeros() - (64 - bits)).into()),
        "brev" => d.plain(move |[a, ..]| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = d.has("shiftamt");
            d.plain(move |[a, ..]| match n(a).max(!n(a)).checked_ilog2() {
                Some(bit) => if as_shift { bits - 1 - bit } else { bit }.into(),
                None => u64::MAX,
            })
        }
        "bfe" => d.plain(move |[a, start, length, _]| {
            let field = (n(a) >> (start & 0xff).min(64)) as u64 & low_bits(length);
            let is_negative = matches!(kind, Type::Signed(_)) && field & !(low_bits(length) >> 1) != 0;
            if is_negative { field | !low_bits(length) } else { field }
        }),
        "bfi" => d.plain(move |[field, base, start, length]| {
            let place = |value: u64| value.unbounded_shl(start as u32 & 0xff);
            base & !place(low_bits(length)) | place(field & low_bits(length))
        }),
        "lop3" => d.plain(|[a, b, c, table]| {
            let term = |row: u64, bit: u64, value: u64| if row & bit != 0 { value } else { !value };
            (0..8)
                .filter(|row| table >> row & 1 != 0)
                .fold(0, |all, row| all | term(row, 4, a) & term(row, 2, b) & term(row, 1, c))
        }),
        "prmt" => d.lanewise(|a: u32, b: u32, selectors: u32| {
            let byte = |index: u32| {
                let selector = selectors >> (4 * index);
                let byte = (if selector & 4 == 0 { a } else { b } >> (8 * (selector & 3))) & 0xff;
                (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * index)
            };
            byte(0) | byte(1) | byte(2) | byte(3)
        }),
        "shf" => {
            let (left, wraps) = (d.one_of(&["l", "r"])? == "l", d.one_of(&["wrap", "clamp"])? == "wrap");
            d.plain(move |[low, high, count, _]| {
                let (both, count) =
                    (high << 32 | kind.extend(low), if wraps { count & 31 } else { kind.extend(count).min(32) });
                if left { both << count >> 32 } else { both >> count }
            })
        }
        // The position of the `nth` set bit from `base`, upwards or downwards as its sign says.
        "fns" => d.plain(|[mask, base, nth, _]| {
            let (base, nth) = (base as u32 % 32, nth as i32);
            let mut set = (0..32).filter(|bit| mask >> bit & 1 != 0);
            let found = match nth {
                0 => set.find(|&bit| bit == base),
                1.. => set.filter(|&bit| bit >= base).nth(nth as usize - 1),
                _ => set.filter(|&bit| bit <= base).nth_back(nth.unsigned_abs() as usize - 1),
            };
            found.map_or(u64::MAX, u64::from)
        }),
        _ => None,
    }
}
