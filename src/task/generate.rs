//! One reply to one message, with no task around it.

use std::sync::Arc;

use anyhow::Result;

use crate::constraint::{Field, Trie};
use crate::engine::decode::{Answer, Decoder, ForcedTokens, Free, Greedy, GreedyOptions};
use crate::engine::{Engine, Request, Scheduler, Sequence};
use crate::model::Checkpoint;

const DEFAULT_FREE_TOKENS: usize = 512;

/// Writes free text, or an object with `fields`. `show` gets the text as it comes, in whole characters.
pub fn generate(
    engine: &mut Engine,
    checkpoint: &Checkpoint,
    message: &str,
    fields: Option<&[Field]>,
    max_tokens: Option<usize>,
    mut show: impl FnMut(&str) -> Result<()>,
) -> Result<Answer> {
    let Checkpoint { config, tokenizer, chat, .. } = checkpoint;
    let decoder: Box<dyn Decoder> = match fields {
        Some(fields) => {
            let trie = Arc::new(Trie::build(fields, tokenizer, config.vocabulary)?);
            let constraint = engine.constraint(trie, ForcedTokens::TakeNoStep)?;
            Box::new(Greedy::new(constraint, GreedyOptions { max_tokens, ..GreedyOptions::default() }))
        }
        None => Box::new(Free::new(engine, tokenizer.clone(), max_tokens.unwrap_or(DEFAULT_FREE_TOKENS))),
    };
    let frame = chat.frame(tokenizer, None)?;
    let prompt = [frame.prefix(), &frame.rest(message)?.tokens].concat();
    let mut scheduler = Scheduler::new(engine, None);
    scheduler.submit((), Request { prefix: Sequence::default(), prompt, decoder });

    // A token may end inside a character, which this decoder holds back until the rest arrives.
    let (mut utf8, mut shown) = (encoding_rs::UTF_8.new_decoder_without_bom_handling(), 0);
    let mut show_new = |tokens: &[u32], last: bool| {
        let bytes = tokenizer.decode(&tokens[std::mem::replace(&mut shown, tokens.len())..]);
        let mut text = String::with_capacity(utf8.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = utf8.decode_to_string(&bytes, &mut text, last);
        show(&text)
    };
    loop {
        scheduler.step()?;
        if let Some(((), answer)) = scheduler.take_finished().pop() {
            show_new(&answer.tokens, true)?;
            return Ok(answer);
        }
        scheduler.written().try_for_each(|(_, tokens)| show_new(tokens, false))?;
    }
}
