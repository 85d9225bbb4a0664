//! Numbers as whole counts of 10⁻¹⁴, which holds every number that an answer can write exactly.

use serde_json::Number;

/// The most digits of a whole number: it always fits an i64.
pub const MAX_WHOLE_DIGITS: usize = 18;
/// The most digits, in all, of a number with a fraction: an f64 tells any two such numbers apart.
pub const MAX_DIGITS_WITH_FRACTION: usize = 15;

pub const PLACES: usize = MAX_DIGITS_WITH_FRACTION - 1;
pub const ONE: i128 = power_of_ten(PLACES);

/// Larger numbers are all read as this one, which no answer reaches.
const HUGE: i128 = power_of_ten(36);

pub const fn power_of_ten(exponent: usize) -> i128 {
    10_i128.pow(exponent as u32)
}

/// The count for the digits before and after a point, rounded down.
pub fn from_digits(whole: &str, fraction: &str) -> i128 {
    format!("{whole}{fraction:0<PLACES$.PLACES$}").parse().map_or(HUGE, |count: i128| count.min(HUGE))
}

/// The nearest counts at or below, and at or above, a number.
pub fn floor_and_ceiling(number: &Number) -> (i128, i128) {
    let text = match number.as_f64().filter(|_| number.is_f64()) {
        // Past 2⁵³ the shortest digits that name a float are not its value.
        Some(real) if real.fract() == 0.0 => format!("{real:.0}"),
        Some(real) => real.to_string(),
        None => number.to_string(),
    };
    let digits = text.trim_start_matches('-');
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let below = from_digits(whole, fraction);
    let above = below + i128::from(fraction.len() > PLACES);
    if text.starts_with('-') { (-above, -below) } else { (below, above) }
}
