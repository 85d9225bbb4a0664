//! What a ticket can be said to hold: its spans of whole words, and the numbers written in it.

use std::collections::BTreeSet;

use serde_json::{Number, Value};
use unicode_general_category::get_general_category;

use super::decimal::{self, MAX_DIGITS_WITH_FRACTION, MAX_WHOLE_DIGITS, PLACES};

/// They stand between groups of three digits, and never for a decimal point.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
/// `49eur` holds a number, though `49k` and `3rd` do not.
const CURRENCIES: [&str; 6] = ["eur", "euro", "euros", "usd", "gbp", "chf"];

pub struct Mentions {
    text: String,
    /// The offsets that lie inside no word and no number, from 0 to the text's length.
    edges: Vec<usize>,
    /// As JSON writes them.
    numbers: BTreeSet<String>,
}

impl Mentions {
    pub fn of(ticket: &str) -> Self {
        let (mut edges, mut numbers, mut at) = (vec![0], BTreeSet::new(), 0);
        while at < ticket.len() {
            let (before, rest) = ticket.split_at(at);
            let (piece, digits) = first_piece(rest);
            let (digits, suffix) = piece.split_at(digits);
            if !digits.is_empty() && (suffix.is_empty() || CURRENCIES.contains(&&*suffix.to_lowercase())) {
                numbers.extend(readings(before, digits));
            }
            at += piece.len();
            edges.push(at);
        }
        Self { text: ticket.to_owned(), edges, numbers }
    }

    /// Whether every string and number in a value comes from the ticket.
    pub fn holds(&self, value: &Value) -> bool {
        match value {
            Value::Null | Value::Bool(_) => true,
            Value::String(span) => self.holds_span(span),
            Value::Number(number) => {
                let wanted = decimal::floor_and_ceiling(number);
                self.numbers().any(|(_, written)| decimal::floor_and_ceiling(&written) == wanted)
            }
            Value::Array(items) => items.iter().all(|item| self.holds(item)),
            Value::Object(members) => members.values().all(|member| self.holds(member)),
        }
    }

    fn holds_span(&self, span: &str) -> bool {
        let begins_at = |&start: &usize| {
            self.text[start..].starts_with(span) && self.edges.binary_search(&(start + span.len())).is_ok()
        };
        !span.is_empty() && span.trim() == span && self.edges.iter().any(begins_at)
    }

    /// The ticket cut into words, numbers and single other characters.
    pub(super) fn pieces(&self) -> impl ExactSizeIterator<Item = &str> {
        self.edges.windows(2).map(|pair| &self.text[pair[0]..pair[1]])
    }

    /// Each spelling of each number, and its value.
    pub(super) fn numbers(&self) -> impl Iterator<Item = (&str, Number)> {
        self.numbers.iter().map(|text| (text.as_str(), text.parse().expect("a reading is a JSON number")))
    }
}

/// The word, number or other character that a text begins with, and the length of the number that this begins with.
fn first_piece(text: &str) -> (&str, usize) {
    let digits = number_length(text);
    let mut end = digits;
    for (offset, character) in text[digits..].char_indices() {
        let at = digits + offset;
        // As in `v1.2`.
        let joins_digits = matches!(character, '.' | ',')
            && text[..at].ends_with(|c: char| c.is_ascii_digit())
            && digit_count(&text[at + 1..]) > 0;
        if !is_in_word(character) && !joins_digits {
            break;
        }
        end = at + character.len_utf8();
    }
    (&text[..if end == 0 { text.chars().next().map_or(0, char::len_utf8) } else { end }], digits)
}

/// Thai, Chinese and Japanese put no space between words, so there every character is an edge.
fn is_in_word(character: char) -> bool {
    let is_unspaced = matches!(character, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}');
    character == '_' || (!is_unspaced && get_general_category(character).abbreviation().starts_with(['L', 'M', 'N']))
}

fn digit_count(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// Digits, with the points, commas and group marks between them.
fn number_length(text: &str) -> usize {
    let mut end = digit_count(text);
    let mut may_group = end <= 3 && !text.starts_with('0');
    while let Some(mark) = text[end..].chars().next().filter(|_| end > 0) {
        let digits = digit_count(&text[end + mark.len_utf8()..]);
        let is_point = matches!(mark, '.' | ',');
        if !((is_point && digits > 0) || (may_group && digits == 3 && GROUP_MARKS.contains(&mark))) {
            break;
        }
        may_group &= !is_point;
        end += mark.len_utf8() + digits;
    }
    end
}

/// What the digits may mean: `1,250` is 1250 in English and 1.25 in French, and `15.03.2024` is no number.
fn readings(before: &str, digits: &str) -> Vec<String> {
    // A sign or a point belongs to the number unless it follows a word, as in `LK-12` and `no.5`.
    let strip = |text, marks: [char; 2]| {
        str::strip_suffix(text, marks).filter(|rest| !rest.ends_with(|c| is_in_word(c) || marks.contains(&c)))
    };
    let (before, digits) = match strip(before, ['.', '.']) {
        Some(rest) => (rest, format!("0.{digits}")),
        None => (before, digits.to_owned()),
    };
    let is_negative = strip(before.trim_end_matches(['$', '€', '£']), ['-', '−']).is_some();
    let with_fraction = digits.rfind(['.', ',']).and_then(|point| {
        let (whole, fraction) = (&digits[..point], &digits[point + 1..]);
        (!whole.contains(&digits[point..=point])).then_some((whole, fraction))
    });
    let mut spellings = Vec::new();
    for (whole, fraction) in with_fraction.into_iter().chain([(digits.as_str(), "")]) {
        let Some(whole) = ungrouped(whole) else { continue };
        let sign = if is_negative && decimal::from_digits(&whole, fraction) > 0 { "-" } else { "" };
        for fraction in [fraction, fraction.trim_end_matches('0')] {
            if fraction.is_empty() && whole.len() <= MAX_WHOLE_DIGITS {
                spellings.push(format!("{sign}{whole}"));
            } else if (1..=PLACES).contains(&fraction.len()) && whole.len() + fraction.len() <= MAX_DIGITS_WITH_FRACTION
            {
                spellings.push(format!("{sign}{whole}.{fraction}"));
            }
        }
    }
    spellings
}

/// A whole number without leading zeros, if its digits are in one group or in proper groups of three.
fn ungrouped(text: &str) -> Option<String> {
    let groups: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).collect();
    let marks: BTreeSet<char> = text.chars().filter(|c| !c.is_ascii_digit()).collect();
    let is_grouped = marks.len() == 1
        && groups[0].len() <= 3
        && !text.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    (marks.is_empty() || is_grouped).then(|| format!("{:0>1}", groups.concat().trim_start_matches('0')))
}
