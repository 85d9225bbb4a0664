//! Tokenises every answer without writing every answer out.
//!
//! A tokenizer splits a text into words and merges bytes only inside a word. Tokens do straddle the edges of fields
//! (`","`), but a word always ends where a letter or digit meets something else. So an answer is tokenised in pieces
//! that end at such cuts. The text after a piece's last cut is carried into the next piece, and answers that carry the
//! same text share all that follows. Where there is no cut the carried text just grows, which is slower but still exact.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use unicode_general_category::get_general_category;

use super::Field;
use crate::model::Tokenizer;

/// The text of all pieces together.
const MAX_TEXT_BYTES: usize = 4 << 20;

/// A point part of the way through some answers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// Before a token of one piece.
    Step(u32),
    /// Between pieces.
    Junction(u32),
}

/// The answers as a graph of token chains. It is not yet a trie: several chains of a junction may begin alike.
pub struct Pieces {
    /// A token and the place after it.
    pub steps: Vec<(u32, Place)>,
    /// Where each piece that leaves a junction begins. None leaves the last junction.
    pub junctions: Vec<Vec<Place>>,
    /// How many were tokenised and decoded back.
    pub count: usize,
}

/// A key or a value, with the punctuation around it: an answer is one spelling of each part in turn.
struct Part<'a> {
    field: &'a Field,
    spellings: Vec<String>,
    ends_answer: bool,
}

impl Pieces {
    pub const START: Place = Place::Junction(0);

    pub fn new(fields: &[Field], tokenizer: &Tokenizer) -> Result<Self> {
        ensure!(!fields.is_empty(), "an answer needs a field, and there is none; declare one in `properties`");
        let mut pieces = Self { steps: Vec::new(), junctions: vec![Vec::new()], count: 0 };
        let mut carried = vec![String::new()];
        let mut text_bytes = 0_usize;
        for part in parts(fields) {
            let name = &part.field.name;
            ensure!(!part.spellings.is_empty(), "field {name:?} has no value; give it at least one");
            let bytes = |texts: &[String]| texts.iter().map(String::len).sum::<usize>();
            text_bytes += bytes(&carried) * part.spellings.len() + carried.len() * bytes(&part.spellings);
            ensure!(
                text_bytes <= MAX_TEXT_BYTES,
                "at field {name:?} the text to tokenise passes the limit of {} MiB; use fewer or shorter values, \
                 and put a letter or digit in every field's name",
                MAX_TEXT_BYTES >> 20
            );
            carried = pieces.add(&part, &carried, tokenizer)?;
        }
        Ok(pieces)
    }

    /// Adds a piece for each spelling after each carried text, and returns what these carry on in their turn.
    /// The newest junctions stand for the carried texts, in the same order.
    fn add(&mut self, part: &Part, carried: &[String], tokenizer: &Tokenizer) -> Result<Vec<String>> {
        let first_junction = self.junctions.len() - carried.len();
        let mut carried_on = Vec::new();
        let mut junction_of: HashMap<String, Place> = HashMap::new();
        for (from, before) in (first_junction..).zip(carried) {
            for spelling in &part.spellings {
                let text = format!("{before}{spelling}");
                let tokens = tokenizer.encode(&text)?;
                if tokenizer.decode(&tokens) != text.as_bytes() {
                    bail!(unspellable(part.field, spelling));
                }
                let (settled, rest) =
                    if part.ends_answer { (&tokens[..], "") } else { split_at_last_cut(&text, &tokens, tokenizer) };
                let junction = *junction_of.entry(rest.to_owned()).or_insert_with(|| {
                    carried_on.push(rest.to_owned());
                    self.junctions.push(Vec::new());
                    Place::Junction(self.junctions.len() as u32 - 1)
                });
                let start = settled.iter().rfold(junction, |after, &token| {
                    self.steps.push((token, after));
                    Place::Step(self.steps.len() as u32 - 1)
                });
                self.junctions[from].push(start);
                self.count += 1;
            }
        }
        Ok(carried_on)
    }
}

fn parts(fields: &[Field]) -> impl Iterator<Item = Part<'_>> {
    fields.iter().enumerate().flat_map(|(index, field)| {
        let is_last = index + 1 == fields.len();
        let (open, close) = (if index == 0 { "{" } else { "" }, if is_last { "}" } else { "," });
        let key = format!("{open}{}:", Value::from(field.name.as_str()));
        let values = field.values.iter().map(|value| format!("{value}{close}")).collect();
        [
            Part { field, spellings: vec![key], ends_answer: false },
            Part { field, spellings: values, ends_answer: is_last },
        ]
    })
}

/// The tokens that no later text can change, and the text that the other tokens spell.
fn split_at_last_cut<'a>(text: &'a str, tokens: &'a [u32], tokenizer: &Tokenizer) -> (&'a [u32], &'a str) {
    let mut offset = text.len();
    for (index, &token) in tokens.iter().enumerate().rev() {
        offset -= tokenizer.bytes(token).map_or(0, <[u8]>::len);
        if let Some((before, rest)) = text.split_at_checked(offset)
            && before.chars().next_back().zip(rest.chars().next()).is_some_and(|(last, next)| is_cut(last, next))
        {
            return (&tokens[..index], rest);
        }
    }
    (&[], text)
}

/// Whether a word ends between these characters whatever surrounds them. In the patterns of GPT-2, Qwen and Llama 3,
/// nothing but a letter or number follows a letter or number within a word, nothing looks behind, and only white space
/// looks ahead. Other patterns keep `'s` with its word, and a newer Unicode may make a letter of an unassigned point.
fn is_cut(last: char, next: char) -> bool {
    let category = |character| get_general_category(character).abbreviation();
    let in_word = |character| category(character).starts_with(['L', 'N']);
    in_word(last) && !in_word(next) && next != '\'' && category(next) != "Cn"
}

fn unspellable(field: &Field, spelling: &str) -> String {
    let text = spelling.strip_prefix('{').filter(|_| spelling.ends_with(':')).unwrap_or(spelling);
    let shown: String = text[..text.len() - 1].chars().take(80).map(visible).collect();
    format!(
        "field {:?}: this model's tokenizer cannot write {shown} unchanged; use composed characters (Unicode NFC), \
         or leave out the characters that it has no token for",
        field.name
    )
}

/// The characters at fault tend to look like others, so all but plain ASCII are shown by number.
fn visible(character: char) -> String {
    if matches!(character, ' '..='~') { character.to_string() } else { character.escape_unicode().to_string() }
}
