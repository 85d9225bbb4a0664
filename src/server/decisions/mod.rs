//! Questions about one input, each answered with a probability for every option. Two protocols ask for the same thing.

mod branches;
mod openai;
mod question;
mod systemone;

use std::sync::Arc;

pub use openai::answer as openai;
pub use systemone::answer as systemone;

use super::constraints::{KeptTrie, MAX_MASK_BYTES, Ready};
use super::error::{ApiError, Result};
use super::service::Service;
use super::worker::Order;
use crate::constraint::Source;
use crate::engine::decode::Finish;
use crate::engine::{Engine, Request, Sequence};
use crate::model::{Message, Role};
use branches::{Branch, Branches};
use question::{Probabilities, Question};

const MOST_QUESTIONS: usize = 400;
const MOST_CHOICES: usize = 255;
const MOST_LEVELS: usize = 10;

/// Ends what all questions share.
const LEAD: &str = "Question:";

/// Questions that are ready to run.
struct Asking {
    order: Order,
    /// The field that the input came from.
    param: &'static str,
    option_counts: Vec<usize>,
    input_tokens: usize,
}

struct Decided {
    /// For each question.
    probabilities: Vec<Probabilities>,
    /// The input's once, and every question's.
    input_tokens: usize,
    cached_tokens: usize,
}

impl Asking {
    fn new(service: &Service, mut input: Vec<Message>, param: &'static str, questions: &[Question]) -> Result<Self> {
        match input.last_mut() {
            Some(Message { role: Role::User, text }) => *text = format!("{text}\n\n{LEAD}"),
            _ => input.push(Message { role: Role::User, text: LEAD.into() }),
        }
        let prompt = service.prompt(&input, param)?;
        let (shared, closing) = prompt.tokens.split_at(prompt.closing);

        let mut open: Vec<(Vec<u32>, Vec<String>, Arc<KeptTrie>)> = Vec::new();
        let mut mask_bytes = 0;
        // A question with one option answers itself.
        for question in questions.iter().filter(|question| question.options.len() > 1) {
            let names = question.names();
            let text = service.tokenizer.encode(&question.text(&names));
            let tokens = [&text.map_err(|error| ApiError::invalid("questions", error))?, closing].concat();
            let Ready::Trie(trie) = service.constraints.get(&Source::Schema(question::schema(&names)), "questions")?
            else {
                return Err(ApiError::invalid("questions", "a question has too many or too long options"));
            };
            if !open.iter().any(|(.., other)| Arc::ptr_eq(other, &trie)) {
                mask_bytes += trie.mask_bytes();
            }
            if mask_bytes > MAX_MASK_BYTES {
                let cause = format!("their options need over {} MiB of masks; ask fewer at once", MAX_MASK_BYTES >> 20);
                return Err(ApiError::invalid("questions", cause));
            }
            open.push((tokens, names, trie));
        }

        let input_tokens = shared.len() + open.iter().map(|(tokens, ..)| tokens.len()).sum::<usize>();
        let (prompt, tokenizer) = (shared.to_vec(), service.tokenizer.clone());
        let order = Box::new(move |engine: &mut Engine| {
            let mut branches = Branches::default();
            for (tokens, names, trie) in open {
                let branch = Branch::new(trie.on_device(engine)?, &names, &tokenizer);
                branch
                    .and_then(|branch| branches.add(&tokens, branch))
                    .map_err(|error| ApiError::invalid("questions", error))?;
            }
            Ok(Request { prefix: Sequence::default(), prompt, decoder: Box::new(branches) })
        });
        let option_counts = questions.iter().map(|question| question.options.len()).collect();
        Ok(Self { order, param, option_counts, input_tokens })
    }

    async fn decide(self, service: &Service) -> Result<Decided> {
        let answer = service.worker.answer(self.order).await?.map_err(|cause| ApiError::invalid(self.param, cause))?;
        if let Finish::Error(cause) = answer.finish {
            return Err(ApiError::internal(cause));
        }
        let mut all = answer.answer_probabilities.into_iter();
        let own = |count| Probabilities(if count == 1 { vec![1.0] } else { all.by_ref().take(count).collect() });
        let probabilities = self.option_counts.into_iter().map(own).collect();
        Ok(Decided { probabilities, input_tokens: self.input_tokens, cached_tokens: answer.cached })
    }
}
