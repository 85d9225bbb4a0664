//! What a ticket can be said to hold: its spans of whole words, and the numbers written in it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Number, Value};
use unicode_general_category::{GeneralCategory, get_general_category};

use super::decimal::{self, MAX_DIGITS_WITH_FRACTION, MAX_WHOLE_DIGITS, PLACES};

/// They stand between groups of three digits, and never for a decimal point.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
/// `49eur` holds a number, though `49k` and `3rd` do not.
const CURRENCIES: [&str; 6] = ["eur", "euro", "euros", "usd", "gbp", "chf"];

/// An e-mail address, or a URL as far as its port. Any part of one would be another's.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\b(\w[\w.+%-]*@[\w-]+(\.[\w-]+)+|[a-z]+://[\w-]+(\.[\w-]+)*(:\d+)?)").expect("it is a regex")
});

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
        let mut addresses = ADDRESS.find_iter(ticket).peekable();
        while at < ticket.len() {
            if let Some(address) = addresses.next_if(|address| address.start() <= at) {
                at = at.max(address.end());
            } else {
                let (before, rest) = ticket.split_at(at);
                let piece = first_piece(before, rest);
                numbers.extend(number_in(before, piece).into_iter().flat_map(|digits| readings(before, digits)));
                at += piece.len();
            }
            edges.push(at);
        }
        edges.dedup();
        // `LK-12` is no span of `LK-12-7`.
        let joins = |hyphen: usize| {
            let (before, rest) = ticket.split_at_checked(hyphen)?;
            Some(before.ends_with(is_in_word) && rest.strip_prefix('-')?.starts_with(is_in_word))
        };
        edges.retain(|&edge| ![edge, edge.wrapping_sub(1)].map(joins).contains(&Some(true)));
        Self { text: ticket.to_owned(), edges, numbers }
    }

    /// Whether every string and number in a value comes from the ticket.
    pub fn holds(&self, value: &Value) -> bool {
        self.holds_with_keys(value, &|_| true)
    }

    /// The same, and every key too that the schema does not give.
    pub fn holds_with_keys(&self, value: &Value, is_given: &dyn Fn(&str) -> bool) -> bool {
        match value {
            Value::Null | Value::Bool(_) => true,
            Value::String(span) => self.holds_span(span),
            Value::Number(number) => {
                let wanted = decimal::floor_and_ceiling(number);
                self.numbers().any(|(_, written)| decimal::floor_and_ceiling(&written) == wanted)
            }
            Value::Array(items) => items.iter().all(|item| self.holds_with_keys(item, is_given)),
            Value::Object(members) => members
                .iter()
                .all(|(key, member)| (is_given(key) || self.holds_span(key)) && self.holds_with_keys(member, is_given)),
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
        self.edges.array_windows().map(|&[start, end]| &self.text[start..end])
    }

    /// Each spelling of each number, and its value.
    pub(super) fn numbers(&self) -> impl Iterator<Item = (&str, Number)> {
        self.numbers.iter().map(|text| (text.as_str(), text.parse().expect("a reading is a JSON number")))
    }
}

/// The word, number or other character that a text begins with.
fn first_piece<'a>(before: &str, text: &'a str) -> &'a str {
    let is_hangul = |character: char| matches!(character, '\u{ac00}'..='\u{d7a3}');
    let digits = number_length(before, text);
    let mut end = digits;
    for (offset, character) in text[digits..].char_indices() {
        let (start, after) = (&text[..digits + offset], &text[digits + offset + character.len_utf8()..]);
        let goes_on = match character {
            // As in `v1.2`.
            '.' | ',' => start.ends_with(|c: char| c.is_ascii_digit()) && digit_count(after) > 0,
            // These are not seen.
            '\u{ad}' | '\u{200b}' | '\u{2060}' => !start.is_empty() && after.starts_with(is_in_word),
            // Korean writes its particles straight after a number or a code.
            _ => is_in_word(character) && !start.ends_with(|last| is_hangul(last) != is_hangul(character)),
        };
        if !goes_on {
            break;
        }
        end = text.len() - after.len();
    }
    &text[..if end == 0 { text.ceil_char_boundary(1) } else { end }]
}

/// The digits of a piece that is a number, with or without a currency on one side.
fn number_in<'a>(before: &str, piece: &'a str) -> Option<&'a str> {
    let (prefix, rest) = piece.split_at(piece.find(|c: char| c.is_ascii_digit())?);
    let (digits, suffix) = rest.split_at(number_length(before, rest));
    let unit = [prefix, suffix].concat().to_lowercase();
    let is_exponent = ["e-", "e+", "E-", "E+"]
        .iter()
        .any(|mark| before.strip_suffix(mark).is_some_and(|rest| rest.ends_with(|c: char| c.is_ascii_digit())));
    (!is_exponent && (unit.is_empty() || CURRENCIES.contains(&&*unit))).then_some(digits)
}

/// Thai, Chinese and Japanese put no space between words, so there every character is an edge.
fn is_in_word(character: char) -> bool {
    let is_unspaced = matches!(character, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}');
    character == '_' || (!is_unspaced && get_general_category(character).abbreviation().starts_with(['L', 'M', 'N']))
}

fn digit_count(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// Whether digits after this end a code, a date or a time, and so take no group from the number that follows. The end
/// of a range such as `500-1 000` does not.
fn ends_a_code(before: &str) -> bool {
    let Some(word) = before.strip_suffix(['-', '/', ':']) else { return false };
    let rest = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_label = before.ends_with(':') && rest.len() == word.len();
    let is_range = before.ends_with('-')
        && !word[rest.len()..].starts_with('0')
        && rest.chars().next_back().is_none_or(char::is_whitespace);
    word.ends_with(is_in_word) && !is_label && !is_range
}

/// Digits, with the points, commas and group marks between them.
fn number_length(before: &str, text: &str) -> usize {
    let first = digit_count(text);
    let (mut end, mut may_group) = (first, (1..=3).contains(&first) && !text.starts_with('0') && !ends_a_code(before));
    while let Some(mark) = text[end..].chars().next().filter(|_| end > 0) {
        let digits = digit_count(&text[end + mark.len_utf8()..]);
        let is_point = (matches!(mark, '.' | ',') && digits > 0) || (mark == '€' && digits == 2);
        let is_group = may_group && GROUP_MARKS.contains(&mark);
        // As in the telephone number `555 123 4567`.
        if is_group && digits > 3 {
            return first;
        }
        if !(is_point || (is_group && digits == 3)) {
            break;
        }
        may_group &= !is_point;
        end += mark.len_utf8() + digits;
    }
    end
}

/// What the digits may mean: `1,250` is 1250 in English and 1.25 in French, and `15.03.2024` is no number.
fn readings(before: &str, digits: &str) -> Vec<String> {
    // A point belongs to the number unless it follows a word, as in `no.5`. `49€90` is French for 49.90.
    let (before, digits) = match before.strip_suffix('.').filter(|rest| !rest.ends_with(|c| is_in_word(c) || c == '.'))
    {
        Some(rest) => (rest, format!("0.{digits}")),
        None => (before, digits.replace('€', ",")),
    };
    // A dash is a sign only where a word could start: not in `LK-12` or `10€-30€`.
    let is_currency = |c: char| get_general_category(c) == GeneralCategory::CurrencySymbol;
    let is_negative = before.trim_end_matches(is_currency).strip_suffix(['-', '−', '–']).is_some_and(|rest| {
        rest.trim_end_matches(is_currency)
            .chars()
            .next_back()
            .is_none_or(|c| c.is_whitespace() || "([:=\"'".contains(c))
    });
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
