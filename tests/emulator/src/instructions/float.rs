//! Floating-point arithmetic. Approximate instructions are computed as exactly as the host can.

use half::{bf16, f16};

use super::decoder::{Decoder, Half, Type};
use crate::machine::Action;

impl Half {
    /// The number in the low half of `word`.
    #[inline(always)]
    pub fn widen(self, word: u32) -> f32 {
        if self == Self::Bf16 {
            return f32::from_bits(word << 16);
        }
        // Without a branch, so that it vectorises: multiplying by 2¹¹² corrects the exponent, subnormals included.
        let magnitude = (word & 0x7fff) << 13;
        let finite = (f32::from_bits(magnitude) * f32::from_bits((127 + 112) << 23)).to_bits();
        let top_exponent = if word & 0x7c00 == 0x7c00 { f32::INFINITY.to_bits() } else { 0 };
        f32::from_bits(finite | top_exponent | (word & 0x8000) << 16)
    }

    #[inline(always)]
    pub fn narrow(self, value: f32) -> u32 {
        match self {
            Self::F16 => f16::from_f32(value).to_bits().into(),
            Self::Bf16 => bf16::from_f32(value).to_bits().into(),
        }
    }
}

/// The `.ftz` and `.sat` modifiers.
#[derive(Clone, Copy)]
pub struct Style {
    flushes_subnormals: bool,
    saturates: bool,
}

impl Style {
    pub fn take(d: &mut Decoder) -> Self {
        Self { flushes_subnormals: d.has("ftz"), saturates: d.has("sat") }
    }

    #[inline(always)]
    pub fn input(self, value: f32) -> f32 {
        if self.flushes_subnormals & (value.abs() < f32::MIN_POSITIVE) { 0_f32.copysign(value) } else { value }
    }

    #[inline(always)]
    pub fn output(self, value: f32) -> f32 {
        let saturated = if value > 0.0 { value.min(1.0) } else { 0.0 };
        self.input(if self.saturates { saturated } else { value })
    }
}

/// Rounds towards zero (`rz`), down (`rm`) or up (`rp`), and otherwise to the nearest.
pub fn rounding(mode: Option<&str>) -> fn(f64) -> f32 {
    fn down(exact: f64) -> f32 {
        if f64::from(exact as f32) > exact { (exact as f32).next_down() } else { exact as f32 }
    }
    match mode {
        Some("rm") => down,
        Some("rp") => |exact| -down(-exact),
        Some("rz") => |exact| down(exact.abs()).copysign(exact as f32),
        _ => |exact| exact as f32,
    }
}

pub fn decode(d: &mut Decoder, kind: Type) -> Option<Action> {
    if let Some(mode) = d.one_of(&["rz", "rm", "rp"]) {
        let round = rounding(Some(mode));
        let exact: fn(f64, f64, f64) -> f64 = match d.parts.name {
            "add" => |a, b, _| a + b,
            "mul" => |a, b, _| a * b,
            "fma" => f64::mul_add,
            _ => return None,
        };
        return rare(d, kind, move |a, b, c| round(exact(a.into(), b.into(), c.into())));
    }
    let is_approximate = d.one_of(&["rn", "approx", "full"]) == Some("approx");
    let name = d.parts.name;
    match name {
        "add" => common(d, kind, |a, b, _| a + b),
        "sub" => common(d, kind, |a, b, _| a - b),
        "mul" => common(d, kind, |a, b, _| a * b),
        "fma" | "mad" => common(d, kind, f32::mul_add),
        // The approximate form multiplies by a reciprocal, which is zero for a divisor above 2¹²⁶.
        "div" if is_approximate => {
            common(d, kind, |a, b, _| if b.abs() > 1.0 / f32::MIN_POSITIVE { a * 0.0 } else { a / b })
        }
        "div" => common(d, kind, |a, b, _| a / b),
        "min" | "max" if d.has("NaN") => {
            let pick = if name == "min" { f32::min } else { f32::max };
            rare(d, kind, move |a, b, _| if a.is_nan() || b.is_nan() { f32::NAN } else { pick(a, b) })
        }
        "min" => common(d, kind, |a, b, _| a.min(b)),
        "max" => common(d, kind, |a, b, _| a.max(b)),
        "neg" => common(d, kind, |a, _, _| -a),
        "abs" => common(d, kind, |a, _, _| a.abs()),
        "rcp" => common(d, kind, |a, _, _| a.recip()),
        "ex2" => common(d, kind, |a, _, _| a.exp2()),
        "copysign" => rare(d, kind, |sign, magnitude, _| magnitude.copysign(sign)),
        _ => {
            let function: fn(f32) -> f32 = match name {
                "sqrt" => f32::sqrt,
                "rsqrt" => |a| a.sqrt().recip(),
                "lg2" => f32::log2,
                "sin" => f32::sin,
                "cos" => f32::cos,
                "tanh" => f32::tanh,
                _ => return None,
            };
            rare(d, kind, move |a, _, _| function(a))
        }
    }
}

fn common(
    d: &mut Decoder,
    kind: Type,
    compute: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static,
) -> Option<Action> {
    if kind == Type::F32 && !d.parts.modifiers.iter().any(|name| ["ftz", "sat"].contains(name)) {
        return d.lanewise(compute);
    }
    rare(d, kind, compute)
}

fn rare(d: &mut Decoder, kind: Type, compute: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static) -> Option<Action> {
    let style = Style::take(d);
    let compute = move |[a, b, c]: [f32; 3]| style.output(compute(style.input(a), style.input(b), style.input(c)));
    d.plain(move |[a, b, c, _]| match kind {
        Type::Half { format, .. } => {
            let half = |shift: u32| format.narrow(compute([a, b, c].map(|word| format.widen((word >> shift) as u32))));
            (half(0) | half(16) << 16).into()
        }
        _ => compute([a, b, c].map(|word| f32::from_bits(word as u32))).to_bits().into(),
    })
}
