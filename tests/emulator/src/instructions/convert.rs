//! Moves, selections and conversions.

use super::decoder::{Decoder, Half, Type, plain};
use super::float::{Style, rounding};
use super::integer::number;
use crate::machine::{Action, each_lane, vectorised};

pub fn decode(d: &mut Decoder) -> Option<Action> {
    let kind = d.take_type()?;
    let is_vector = |operand: usize| d.parts.operands.get(operand).is_some_and(|text| text.starts_with('{'));
    match (d.parts.name, kind.bits()) {
        ("mov", _) if is_vector(0) => unpack(d, kind),
        ("mov", _) if is_vector(1) => pack(d, kind),
        ("mov", 64) => d.lanewise(|a: u64, _: u32, _: u32| a),
        ("mov", _) => d.lanewise(|a: u32, _: u32, _: u32| a),
        ("selp", 64) => d.lanewise(|a: u64, b: u64, first: bool| if first { a } else { b }),
        ("selp", _) => d.lanewise(|a: u32, b: u32, first: bool| if first { a } else { b }),
        _ => convert(d, kind),
    }
}

/// `mov.b32 %r, {low, high}`
fn pack(d: &mut Decoder, kind: Type) -> Option<Action> {
    let (whole, parts) = (d.register(0)?, d.registers(1)?);
    let bits = kind.bits() / parts.len() as u32;
    let join = move |parts: [u64; 4]| {
        parts.iter().rev().fold(0, |whole, &part| whole << bits | Type::Unsigned(bits).extend(part))
    };
    Some(plain(whole, parts, Box::new(join)))
}

/// `mov.b32 {low, high}, %r`
fn unpack(d: &mut Decoder, kind: Type) -> Option<Action> {
    let (parts, whole) = (d.registers(0)?, d.register(1)?);
    let bits = kind.bits() as usize / parts.len();
    Some(Action::Run(vectorised(
        #[inline(always)]
        move |warp, _, mask| {
            let whole = whole.read(&warp.registers);
            for (index, part) in parts.iter().enumerate() {
                part.write(&mut warp.registers, mask, each_lane(|lane| whole[lane] >> (index * bits)));
            }
            Ok(())
        },
    )))
}

fn convert(d: &mut Decoder, to: Type) -> Option<Action> {
    use Type::{F32, Signed, Unsigned};
    let from = d.take_type()?;
    match (to, from) {
        (Unsigned(_) | Signed(_), Unsigned(_) | Signed(_)) => between_integers(d, to, from),
        (F32, Type::Half { format, paired: false }) => d.lanewise(move |a: u32, _: u32, _: u32| format.widen(a)),
        (Type::Half { format, paired }, F32) => {
            d.require(&["rn"])?;
            let limit = match format {
                Half::F16 => half::f16::MAX.to_f32(),
                Half::Bf16 => half::bf16::MAX.to_f32(),
            };
            let limit = if d.has("satfinite") { limit } else { f32::INFINITY };
            let narrow = move |value: f32| format.narrow(value.clamp(-limit, limit));
            d.lanewise(move |a: f32, b: f32, _: u32| if paired { narrow(a) << 16 | narrow(b) } else { narrow(a) })
        }
        (F32, Unsigned(_) | Signed(_)) => {
            let round = rounding(d.one_of(&["rn", "rz", "rm", "rp"]));
            d.plain(move |[a, ..]| round(number(from, a) as f64).to_bits().into())
        }
        (F32 | Unsigned(_) | Signed(_), F32) => from_f32(d, to),
        _ => None,
    }
}

fn between_integers(d: &mut Decoder, to: Type, from: Type) -> Option<Action> {
    let (result, source) = (d.register(0)?, d.register(1)?);
    Some(Action::Run(vectorised(
        #[inline(always)]
        move |warp, _, mask| {
            let values = source.read(&warp.registers);
            result.write(&mut warp.registers, mask, each_lane(|lane| to.extend(from.extend(values[lane]))));
            Ok(())
        },
    )))
}

fn from_f32(d: &mut Decoder, to: Type) -> Option<Action> {
    let style = Style::take(d);
    let round: fn(f32) -> f32 = match d.one_of(&["rni", "rzi", "rmi", "rpi"]) {
        Some("rni") => f32::round_ties_even,
        Some("rzi") => f32::trunc,
        Some("rmi") => f32::floor,
        Some(_) => f32::ceil,
        None => |value| value,
    };
    d.plain(move |[a, ..]| {
        let value = round(style.input(f32::from_bits(a as u32)));
        match to {
            Type::Unsigned(bits) => (value as i128).clamp(0, (1 << bits) - 1) as u64,
            Type::Signed(bits) => (value as i128).clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1) as u64,
            _ => style.output(value).to_bits().into(),
        }
    })
}
