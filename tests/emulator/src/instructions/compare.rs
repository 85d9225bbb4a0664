//! `setp`, which compares two numbers.

use super::decoder::{Decoder, Type};
use crate::machine::{Action, Value};

/// The outcomes for which a comparison is true.
#[derive(Clone, Copy)]
struct Relation {
    less: bool,
    equal: bool,
    greater: bool,
    /// Either side is NaN.
    unordered: bool,
}

impl Relation {
    fn parse(name: &str) -> Option<Self> {
        let (less, equal, greater) = match name.strip_suffix('u').unwrap_or(name) {
            "eq" => (false, true, false),
            "ne" => (true, false, true),
            "lt" | "lo" => (true, false, false),
            "le" | "ls" => (true, true, false),
            "gt" | "hi" => (false, false, true),
            "ge" | "hs" => (false, true, true),
            "num" => (true, true, true),
            "nan" => (false, false, false),
            _ => return None,
        };
        Some(Self { less, equal, greater, unordered: name.ends_with('u') || name == "nan" })
    }

    #[inline(always)]
    fn holds<T: Value>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        less & self.less | equal & self.equal | greater & self.greater | !(less | equal | greater) & self.unordered
    }

    fn of<T: Value>(self, d: &mut Decoder) -> Option<Action> {
        d.lanewise(move |a: T, b: T, _: bool| self.holds(a, b))
    }
}

pub fn decode(d: &mut Decoder) -> Option<Action> {
    let relation = d.take(Relation::parse)?;
    match d.take_type()? {
        Type::Unsigned(16) => relation.of::<u16>(d),
        Type::Unsigned(32) => relation.of::<u32>(d),
        Type::Unsigned(64) => relation.of::<u64>(d),
        Type::Signed(16) => relation.of::<i16>(d),
        Type::Signed(32) => relation.of::<i32>(d),
        Type::Signed(64) => relation.of::<i64>(d),
        Type::F32 => {
            let style = super::float::Style::take(d);
            d.lanewise(move |a: f32, b: f32, _: bool| relation.holds(style.input(a), style.input(b)))
        }
        Type::Half { format, paired: false } => {
            d.plain(move |[a, b, ..]| relation.holds(format.widen(a as u32), format.widen(b as u32)).into())
        }
        _ => None,
    }
}
