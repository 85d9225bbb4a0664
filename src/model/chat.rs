//! The model's own chat template, turned into tokens around a hole for the user's text.
//!
//! The template never sees a real message. It is rendered with placeholders, its own markers become added tokens, and
//! the messages then go in as plain text.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value, json};

use super::Tokenizer;

/// Private-use characters, which no template contains.
const SYSTEM: &str = "\u{F8F0}";
const USER: &str = "\u{F8F1}";

/// Llama 3 writes a date into every prompt. This is its template's own fallback, so that prompts never change.
const DATE: &str = "26 Jul 2024";

#[derive(Clone)]
pub struct ChatTemplate {
    source: String,
    /// `bos_token`, `eos_token` and the like, for the template to use.
    named_tokens: Map<String, Value>,
}

/// A prompt with a fixed system message: [`Frame::prefix`], then [`Frame::rest`].
pub struct Frame {
    tokenizer: Arc<Tokenizer>,
    prefix: Vec<u32>,
    /// The template's text on either side of the user's, which may share a token with it.
    before: String,
    after: String,
    trim: Trim,
    suffix: Vec<u32>,
}

/// The end of one prompt.
pub struct Rest {
    pub tokens: Vec<u32>,
    /// The tokens that hold any of the user's text.
    pub text: Range<usize>,
}

impl ChatTemplate {
    pub(super) fn new(source: String, named_tokens: Map<String, Value>) -> Self {
        Self { source, named_tokens }
    }

    /// Frames one user message, with thinking off and the assistant's turn opened.
    /// Without `system`, the template may write its own.
    pub fn frame(&self, tokenizer: &Arc<Tokenizer>, system: Option<&str>) -> Result<Frame> {
        self.build_frame(tokenizer, system).context("the model's chat template cannot be used")
    }

    fn build_frame(&self, tokenizer: &Arc<Tokenizer>, system: Option<&str>) -> Result<Frame> {
        // Templates test whether there is a system text, so an empty one goes in as it is.
        let placeholder = system.map(|text| if text.is_empty() { "" } else { SYSTEM });
        let rendered = self.render(placeholder, USER)?;
        let trim = Trim::detect(USER, &rendered, |probe| self.render(placeholder, probe))?;
        let system = match system {
            None | Some("") => "",
            Some(text) => Trim::detect(SYSTEM, &rendered, |probe| self.render(Some(probe), USER))?.apply(text),
        };
        let [opening, closing] = rendered.split(USER).collect::<Vec<_>>()[..] else {
            bail!("it writes the user's message more than once; choose another model");
        };

        let (opening_markers, mut opening) = split_at_markers(tokenizer, opening, system)?;
        let (closing_markers, closing) = split_at_markers(tokenizer, closing, system)?;
        let mut before = opening.pop().expect("there is one more text than markers");
        let mut prefix = Vec::new();
        for (text, marker) in opening.iter().zip(opening_markers) {
            prefix.extend(tokenizer.encode(text)?);
            prefix.push(marker);
        }
        let settled = settled_length(tokenizer, &before)?;
        prefix.extend(tokenizer.encode(before.drain(..settled).as_str())?);

        let mut suffix = Vec::new();
        for (marker, text) in closing_markers.into_iter().zip(&closing[1..]) {
            suffix.push(marker);
            suffix.extend(tokenizer.encode(text)?);
        }
        Ok(Frame { tokenizer: tokenizer.clone(), prefix, before, after: closing[0].clone(), trim, suffix })
    }

    fn render(&self, system: Option<&str>, user: &str) -> Result<String> {
        self.render_all(system.map(|text| ("system", text)).into_iter().chain([("user", user)]))
    }

    /// Takes each message's role and text.
    pub(super) fn render_all<'a>(&self, messages: impl Iterator<Item = (&'a str, &'a str)>) -> Result<String> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("strftime_now", |_format: &str| DATE);
        environment.add_function("raise_exception", |message: String| -> Result<(), minijinja::Error> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });

        let mut variables = json!({
            "messages": messages.map(|(role, text)| json!({"role": role, "content": text})).collect::<Value>(),
            "tools": null,
            "documents": null,
            "add_generation_prompt": true,
            "enable_thinking": false,
            "date_string": DATE,
        });
        for (name, token) in &self.named_tokens {
            variables[name] = token.clone();
        }
        environment
            .render_named_str("chat_template", &self.source, Serde(variables))
            .map_err(|error| anyhow!("{}; repair it or choose another model", error.to_string().replace('\n', " ")))
    }
}

impl Frame {
    /// The tokens that every prompt of this frame starts with.
    pub fn prefix(&self) -> &[u32] {
        &self.prefix
    }

    pub fn rest(&self, user: &str) -> Result<Rest> {
        let mut tokens = self.tokenizer.encode(&[&self.before, self.trim.apply(user), &self.after].concat())?;
        let start = self.tokens_within(tokens.iter(), self.before.len());
        let end = tokens.len() - self.tokens_within(tokens[start..].iter().rev(), self.after.len());
        tokens.extend(&self.suffix);
        Ok(Rest { tokens, text: start..end })
    }

    /// How many of the first `tokens` fit whole into `bytes`.
    fn tokens_within<'a>(&self, tokens: impl Iterator<Item = &'a u32>, bytes: usize) -> usize {
        let lengths = tokens.map(|&id| self.tokenizer.bytes(id).map_or(0, <[u8]>::len));
        lengths.scan(bytes, |left, length| left.checked_sub(length).map(|rest| *left = rest)).count()
    }
}

/// The ends of a message from which a template removes white space.
#[derive(Clone, Copy)]
pub(super) struct Trim {
    pub start: bool,
    pub end: bool,
}

impl Trim {
    /// Finds what the template does to the message at `placeholder`, by rendering an awkward text in its place.
    fn detect(placeholder: &str, rendered: &str, render: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let role = if placeholder == SYSTEM { "system" } else { "user" };
        ensure!(rendered.contains(placeholder), "it leaves out the {role} message; choose another model");
        let probe = "\n \tSay \"<a & b>\"\n\nnow.\t \n";
        let found = render(probe)?;
        [(false, false), (true, true), (true, false), (false, true)]
            .map(|(start, end)| Self { start, end })
            .into_iter()
            .find(|trim| rendered.replace(placeholder, trim.apply(probe)) == found)
            .with_context(|| format!("it rewrites the text of the {role} message; choose another model"))
    }

    pub fn apply(self, text: &str) -> &str {
        // Templates are written for Python, which also counts the four ASCII separators as white space.
        let is_space = |c: char| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c);
        let text = if self.start { text.trim_start_matches(is_space) } else { text };
        if self.end { text.trim_end_matches(is_space) } else { text }
    }
}

/// The added tokens in rendered text, and the texts around them with the system message filled in.
pub(super) fn split_at_markers(
    tokenizer: &Tokenizer,
    mut rendered: &str,
    system: &str,
) -> Result<(Vec<u32>, Vec<String>)> {
    let (mut markers, mut texts) = (Vec::new(), Vec::new());
    let used: Vec<_> = tokenizer.added_tokens().filter(|token| rendered.contains(&token.content)).collect();
    while let Some((at, marker)) = used
        .iter()
        .filter_map(|token| Some((rendered.find(&token.content)?, token)))
        .min_by_key(|(at, token)| (*at, std::cmp::Reverse(token.content.len())))
    {
        ensure!(
            !marker.lstrip && !marker.rstrip,
            "its marker {:?} sets lstrip or rstrip, which is not supported; choose another model",
            marker.content
        );
        markers.push(marker.id);
        texts.push(rendered[..at].replace(SYSTEM, system));
        rendered = &rendered[at + marker.content.len()..];
    }
    texts.push(rendered.replace(SYSTEM, system));
    Ok((markers, texts))
}

/// How much of `text` keeps its tokens whatever follows: up to the last letter before white space, where
/// pre-tokenisers end a word. In ChatML that is `user`, because the newline after it can merge with a ticket's own.
fn settled_length(tokenizer: &Tokenizer, text: &str) -> Result<usize> {
    let ends_word = |pair: &[u8]| pair[0].is_ascii_alphabetic() && pair[1].is_ascii_whitespace();
    let length = text.as_bytes().windows(2).rposition(ends_word).map_or(0, |at| at + 1);
    let in_parts = [tokenizer.encode(&text[..length])?, tokenizer.encode(&text[length..])?].concat();
    Ok(if in_parts == tokenizer.encode(text)? { length } else { 0 })
}
