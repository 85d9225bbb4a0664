//! One reply to one message, with no task around it.

use anyhow::Result;

use super::Writer;
use crate::constraint::Compiled;
use crate::engine::decode::{Answer, ForcedTokens, Writing};
use crate::engine::{Engine, Request, Scheduler, Sequence};
use crate::model::Checkpoint;

/// Writes text, free or under a constraint whose grounded values come from `message`. `show` gets the text as it
/// comes, in whole characters.
pub fn generate(
    engine: &mut Engine,
    checkpoint: &Checkpoint,
    message: &str,
    constraint: Option<&Compiled>,
    writing: Writing,
    mut show: impl FnMut(&str) -> Result<()>,
) -> Result<Answer> {
    let Checkpoint { tokenizer, chat, .. } = checkpoint;
    let decoder = Writer::new(engine, tokenizer, constraint, ForcedTokens::TakeNoStep, writing)?.decoder(message, &[]);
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
