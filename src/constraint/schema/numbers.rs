//! The texts of the numbers in a range: plain decimals, with no exponent and a cap on their digits.

use anyhow::{Context, Result};
use serde_json::Value;

use super::logic::Alternative;
use super::node::Types;
use crate::constraint::decimal::{self, MAX_DIGITS_WITH_FRACTION, MAX_WHOLE_DIGITS, PLACES, power_of_ten};
use crate::constraint::rules::{Expr, Regexes};

/// The lexer keeps a state for each remainder, and counts in 32 bits.
const MAX_DIVISOR: u32 = 10_000;
const MAX_STEP_PLACES: usize = 8;

/// The argument of `multipleOf`, as in `decimal.rs`.
pub fn step(argument: &Value) -> Result<i128> {
    let exact = argument.as_number().map(decimal::floor_and_ceiling).filter(|(floor, ceiling)| floor == ceiling);
    let is_small = |&step: &i128| {
        let (divisor, places) = digits_and_places(step);
        (1..=MAX_DIVISOR.into()).contains(&divisor) && places <= MAX_STEP_PLACES
    };
    exact.map(|(step, _)| step).filter(is_small).with_context(|| {
        format!(
            "must be above 0, with at most {MAX_STEP_PLACES} decimal places and digits that make at most {MAX_DIVISOR}; \
             use another step, or an `enum`"
        )
    })
}

/// 0.25 is 25 with 2 places.
fn digits_and_places(count: i128) -> (i128, usize) {
    let places = (0..PLACES).find(|places| count % power_of_ten(PLACES - places) == 0).unwrap_or(PLACES);
    (count / power_of_ten(PLACES - places), places)
}

pub fn lexeme(alternative: &Alternative, types: Types, regexes: &mut Regexes) -> Result<Expr> {
    let mut places = if types.has(Types::FRACTION) { PLACES } else { 0 };
    let mut required = Vec::new();
    for (divisor, step_places) in alternative.nodes.iter().filter_map(|node| node.multiple_of).map(digits_and_places) {
        places = places.min(step_places);
        if divisor > 1 {
            // A multiple of 0.25 with one place is a multiple of 0.5, and with none a multiple of 1.
            let with_places = |places: usize| {
                let scale = power_of_ten(step_places - places);
                let least = (1..=divisor).find(|factor| factor * scale % divisor == 0).unwrap_or(divisor);
                regexes.multiples(least as u32, places as u32)
            };
            let multiples = (0..=step_places).map(with_places).collect::<Result<_>>()?;
            required.push(Expr::Sequence(vec![Expr::text("-").optional(), Expr::Choice(multiples)]));
        }
    }
    let range = alternative.bounds(|node| node.range);
    let (min, max) = (range.min.unwrap_or(-i128::MAX), range.max.unwrap_or(i128::MAX));
    let negative = Expr::Sequence(vec![Expr::text("-"), magnitudes((-max).max(1), -min, places)]);
    required.push(Expr::Choice(vec![magnitudes(min.max(0), max, places), negative]));
    regexes.lexeme(&required, &[])
}

/// One option for each count of digits before the point.
fn magnitudes(min: i128, max: i128, most_places: usize) -> Expr {
    let with_digits = |whole: usize| {
        let places = most_places.min(MAX_DIGITS_WITH_FRACTION.saturating_sub(whole));
        // From here on a number is counted in its last place.
        let unit = power_of_ten(PLACES - places);
        let first = if whole == 1 { 0 } else { power_of_ten(whole - 1 + places) };
        let low = first.max((min + unit - 1).div_euclid(unit));
        let high = (power_of_ten(whole + places) - 1).min(max.div_euclid(unit));
        let digits = |number: i128| format!("{number:0width$}", width = whole + places).into_bytes();
        (low <= high).then(|| between(&digits(low), &digits(high), whole as isize))
    };
    Expr::Choice((1..=MAX_WHOLE_DIGITS).filter_map(with_digits).collect())
}

/// The digit strings from `low` to `high`, which are equally long. The point comes after `point` more digits, or has
/// been written if that is negative. From the point on the text may stop, which stands for zeros.
fn between(low: &[u8], high: &[u8], point: isize) -> Expr {
    let all_are = |digits: &[u8], digit: u8| digits.iter().all(|&each| each == digit);
    let (Some((&first, low_rest)), Some((&last, high_rest))) = (low.split_first(), high.split_first()) else {
        return Expr::EMPTY;
    };
    if all_are(low, b'0') && all_are(high, b'9') {
        return any_digits(low.len() as u32, point);
    }
    let (zeros, nines) = (vec![b'0'; low_rest.len()], vec![b'9'; low_rest.len()]);
    let option = |from: u8, to: u8, low: &[u8], high: &[u8]| {
        (from <= to).then(|| Expr::Sequence(vec![Expr::range(from.into(), to.into()), between(low, high, point - 1)]))
    };
    let options = if first == last {
        [option(first, first, low_rest, high_rest), None, None]
    } else {
        // The lowest and the highest first digit need options of their own only if they limit what follows.
        let (from, to) = (first + u8::from(low_rest != zeros), last - u8::from(high_rest != nines));
        [
            option(first, from - 1, low_rest, &nines),
            option(from, to, &zeros, &nines),
            option(to + 1, last, &zeros, high_rest),
        ]
    };
    let more = Expr::Choice(options.into_iter().flatten().collect());
    let more = if point == 0 { Expr::Sequence(vec![Expr::text("."), more]) } else { more };
    if point <= 0 && all_are(low, b'0') { more.optional() } else { more }
}

fn any_digits(count: u32, point: isize) -> Expr {
    let digits = |min, max| Expr::range('0', '9').repeated(min, Some(max));
    let Ok(whole) = u32::try_from(point) else { return digits(0, count) };
    Expr::Sequence(vec![
        digits(whole, whole),
        Expr::Sequence(vec![Expr::text("."), digits(1, count - whole)]).optional(),
    ])
}
