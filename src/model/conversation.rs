//! A whole conversation as tokens. As for a frame, the template sees only placeholders, and texts go in as plain text.

use anyhow::{Context, Result, ensure};

use super::chat::{Trim, split_at_markers};
use super::{ChatTemplate, Tokenizer};

/// Private-use characters, around a message's index.
const OPEN: char = '\u{F8F2}';
const CLOSE: char = '\u{F8F3}';

/// White space that no template writes. It stands on both sides of a placeholder, and is gone where the template trims.
const PADDING: char = '\u{2003}';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub role: Role,
    pub text: String,
}

pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Where the template's tokens after the last message start: they close it, and open the assistant's turn.
    pub closing: usize,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}

impl ChatTemplate {
    /// The prompt for the assistant's next turn, with thinking off.
    pub fn prompt(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<Prompt> {
        // Templates test whether there is a text, so an empty one goes in as it is.
        let placeholder = |(index, message): (usize, &Message)| match message.text.is_empty() {
            true => String::new(),
            false => format!("{PADDING}{OPEN}{index}{CLOSE}{PADDING}"),
        };
        let placeholders: Vec<String> = messages.iter().enumerate().map(placeholder).collect();
        let roles = messages.iter().map(|message| message.role.name());
        let rendered = self.render_all(roles.zip(placeholders.iter().map(String::as_str)));
        let rendered = rendered.context("the model's chat template refuses these messages")?;

        let (markers, texts) = split_at_markers(tokenizer, &rendered, "")?;
        let mut is_placed: Vec<bool> = messages.iter().map(|message| message.text.is_empty()).collect();
        let mut prompt = Prompt { tokens: Vec::new(), closing: 0 };
        for (index, text) in texts.iter().enumerate() {
            let filled =
                fill(text, messages, &mut is_placed).context("the model's chat template rewrites a message")?;
            prompt.tokens.extend(tokenizer.encode(&filled)?);
            if text.contains(OPEN) {
                prompt.closing = prompt.tokens.len();
            }
            prompt.tokens.extend(markers.get(index));
        }
        let left_out = is_placed.iter().position(|is_placed| !is_placed);
        ensure!(left_out.is_none(), "the model's chat template leaves out message {}", left_out.unwrap_or_default());
        ensure!(!prompt.tokens.is_empty(), "the model's chat template writes nothing for these messages");
        Ok(prompt)
    }
}

/// Puts each message in its placeholder's place, trimmed as that was.
fn fill(mut text: &str, messages: &[Message], is_placed: &mut [bool]) -> Option<String> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once(OPEN) {
        let (index, after) = rest.split_once(CLOSE)?;
        let index: usize = index.parse().ok()?;
        let trim = Trim { start: !before.ends_with(PADDING), end: !after.starts_with(PADDING) };
        filled.push_str(before.strip_suffix(PADDING).unwrap_or(before));
        filled.push_str(trim.apply(&messages.get(index)?.text));
        is_placed[index] = true;
        text = after.strip_prefix(PADDING).unwrap_or(after);
    }
    Some(filled + text)
}
