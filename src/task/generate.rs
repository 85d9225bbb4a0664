//! One reply to one message, with no task around it.

use std::sync::Arc;

use anyhow::Result;

use crate::constraint::{Field, Trie};
use crate::engine::decode::{Answer, ForcedTokens, Guide, Writing};
use crate::engine::{Engine, Request, Scheduler, Sequence};
use crate::model::Checkpoint;

const DEFAULT_FREE_TOKENS: usize = 512;

/// Writes free text, or an object with `fields`. `show` gets the text as it comes, in whole characters.
pub fn generate(
    engine: &mut Engine,
    checkpoint: &Checkpoint,
    message: &str,
    fields: Option<&[Field]>,
    writing: Writing,
    mut show: impl FnMut(&str) -> Result<()>,
) -> Result<Answer> {
    writing.sampling.check()?;
    let Checkpoint { config, tokenizer, chat, .. } = checkpoint;
    let (guide, max_tokens) = match fields {
        Some(fields) => {
            let trie = Arc::new(Trie::build(fields, tokenizer, config.vocabulary)?);
            (Guide::Trie(engine.constraint(trie, ForcedTokens::TakeNoStep)?), writing.max_tokens)
        }
        None => (Guide::Free, writing.max_tokens.or(Some(DEFAULT_FREE_TOKENS))),
    };
    let decoder = engine.decoder(tokenizer, guide, Writing { max_tokens, ..writing });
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
