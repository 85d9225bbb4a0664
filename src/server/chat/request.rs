//! Reads a chat request. Whatever would change the reply and is not implemented is refused by name.

use serde_json::{Number, Value, json};

use super::constraint::{Wanted, read_constraint};
use super::reply::{Form, Reply};
use crate::constraint::{Source, StartError};
use crate::engine::decode::{Guide, Sampling, Writing};
use crate::engine::{Engine, Request, Sequence};
use crate::model::{Message, Role};
use crate::server::constraints::Ready;
use crate::server::error::{ApiError, Result};
use crate::server::fields::{Fields, check_count};
use crate::server::messages::{Tools, read_messages};
use crate::server::service::Service;
use crate::server::worker::Order;

const MOST_STOPS: usize = 4;
const MAX_STOP_BYTES: usize = 256;
const MOST_TOP_LOGPROBS: usize = 20;

/// They change nothing in a reply.
const IGNORED: [&str; 9] = [
    "model",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "parallel_tool_calls",
    "verbosity",
    "cache_prompt",
];

pub struct Chat {
    pub plan: Plan,
    pub reply: Reply,
    pub stops: Vec<String>,
    pub streams: bool,
}

pub enum Plan {
    Write(Order),
    /// The schema wants a value from the user's text, which holds none.
    Refuse(String),
}

pub fn read(service: &Service, mut body: Fields) -> Result<Chat> {
    let mut messages = read_messages(body.required("messages")?, "messages", Tools::AsText)?;
    let wanted = read_constraint(&mut body)?;
    let writing = read_writing(&mut body, wanted.is_some())?;
    let stops = read_stops(&mut body)?;
    let streams = body.optional("stream")?.unwrap_or(false);
    let with_usage_chunk = read_stream_options(&mut body)?;
    refuse_the_rest(body)?;

    let tool = wanted.as_ref().and_then(|wanted| wanted.tool.as_ref());
    if let Some(tool) = tool {
        add_instruction(&mut messages, &tool.instruction);
    }
    let prompt = service.prompt(&messages, "messages")?.tokens;
    let form = Form {
        tool: tool.map(|tool| tool.name.clone()),
        is_constrained: wanted.is_some(),
        is_json: matches!(wanted, Some(Wanted { source: Source::Schema(_), .. })),
        with_logprobs: writing.logprobs.is_some(),
        with_usage_chunk,
    };
    let reply = Reply::new(service.model.clone(), form, prompt.len());
    Ok(Chat { plan: plan(service, prompt, wanted, &messages, writing)?, reply, stops, streams })
}

fn plan(
    service: &Service,
    prompt: Vec<u32>,
    wanted: Option<Wanted>,
    messages: &[Message],
    writing: Writing,
) -> Result<Plan> {
    let (mut guide, mut trie) = (Guide::Free, None);
    if let Some(Wanted { source, param, .. }) = wanted {
        match service.constraints.get(&source, param)? {
            Ready::Trie(kept) => trie = Some(kept),
            Ready::Grammar(grammar) => match grammar.start(&users_text(messages), &[]) {
                Ok(cursor) => guide = Guide::Grammar(cursor),
                Err(StartError::Ungrounded(cause)) => return Ok(Plan::Refuse(cause)),
                Err(StartError::Failed(cause)) => return Err(ApiError::invalid(param, cause)),
            },
        }
    }
    let tokenizer = service.tokenizer.clone();
    Ok(Plan::Write(Box::new(move |engine: &mut Engine| {
        let guide = if let Some(trie) = trie { Guide::Trie(trie.on_device(engine)?) } else { guide };
        Ok(Request { prefix: Sequence::default(), prompt, decoder: engine.decoder(&tokenizer, guide, writing) })
    })))
}

fn users_text(messages: &[Message]) -> String {
    let texts = messages.iter().filter(|message| message.role == Role::User).map(|message| message.text.as_str());
    texts.collect::<Vec<_>>().join("\n")
}

/// At the end of the system message, where every request with these instructions shares it.
fn add_instruction(messages: &mut Vec<Message>, instruction: &str) {
    match &mut messages[0] {
        Message { role: Role::System, text } => *text = format!("{text}\n\n{instruction}"),
        _ => messages.insert(0, Message { role: Role::System, text: instruction.into() }),
    }
}

fn read_writing(body: &mut Fields, is_constrained: bool) -> Result<Writing> {
    let max_tokens = read_limit(body, "max_completion_tokens")?.or(read_limit(body, "max_tokens")?);
    let logprobs = match (body.optional("logprobs")?, body.within("top_logprobs", 0..=MOST_TOP_LOGPROBS)?) {
        (Some(true), top) => Some(top.unwrap_or(0)),
        (_, Some(_)) => return Err(body.invalid("top_logprobs", "needs \"logprobs\": true")),
        (_, None) => None,
    };
    let sampling = Sampling {
        temperature: body.within("temperature", 0.0..=2.0)?.unwrap_or(if is_constrained { 0.0 } else { 1.0 }),
        top_p: body.within("top_p", 0.0..=1.0)?.unwrap_or(1.0),
        // vLLM's clients turn it off with -1, and llama.cpp's with 0.
        top_k: body.within("top_k", -1..=i32::MAX)?.unwrap_or(0).max(0) as u32,
        seed: read_seed(body)?,
    };
    Ok(Writing { max_tokens, sampling, logprobs, ..Writing::default() })
}

fn read_limit(body: &mut Fields, key: &str) -> Result<Option<usize>> {
    match body.optional::<i64>(key)? {
        // llama.cpp's clients ask for none with -1.
        None | Some(-1) => Ok(None),
        Some(limit @ 1..=0xffff_ffff) => Ok(Some(limit as usize)),
        Some(other) => Err(body.invalid(key, format!("is {other}, but must be from 1 to {}", u32::MAX))),
    }
}

fn read_seed(body: &mut Fields) -> Result<u64> {
    // llama.cpp's clients ask for a random one with -1.
    let Some(seed) = body.optional::<Number>("seed")?.filter(|seed| seed.as_i64() != Some(-1)) else {
        return Ok(fastrand::u64(..));
    };
    seed.as_i128().map(|seed| seed as u64).ok_or_else(|| body.invalid("seed", "must be an integer of 64 bits"))
}

fn read_stops(body: &mut Fields) -> Result<Vec<String>> {
    let stops: Vec<String> = match body.take("stop") {
        None => Vec::new(),
        Some(Value::String(stop)) => vec![stop],
        Some(list) => serde_json::from_value(list).map_err(|error| body.invalid("stop", error))?,
    };
    check_count("stop", stops.len(), 0..=MOST_STOPS)?;
    if stops.iter().any(|stop| stop.is_empty() || stop.len() > MAX_STOP_BYTES) {
        return Err(body.invalid("stop", format!("a stop string must have from 1 to {MAX_STOP_BYTES} bytes")));
    }
    Ok(stops)
}

fn read_stream_options(body: &mut Fields) -> Result<bool> {
    let Some(mut options) = body.object("stream_options")? else { return Ok(false) };
    let with_usage = options.optional("include_usage")?.unwrap_or(false);
    options.finish(|key| key == "include_obfuscation").map(|()| with_usage)
}

fn refuse_the_rest(mut body: Fields) -> Result<()> {
    for (option, neutral) in [
        ("n", json!(1)),
        ("frequency_penalty", json!(0)),
        ("presence_penalty", json!(0)),
        ("repeat_penalty", json!(1)),
        ("repetition_penalty", json!(1)),
        ("min_p", json!(0)),
        ("logit_bias", json!({})),
        ("modalities", json!(["text"])),
        ("reasoning_effort", json!("none")),
    ] {
        body.only(option, neutral)?;
    }
    if let Some(mut template) = body.object("chat_template_kwargs")? {
        template.only("enable_thinking", json!(false))?;
        template.finish(|_| false)?;
    }
    body.finish(|key| IGNORED.contains(&key) || key.starts_with("prompt_cache_"))
}
