//! The JSON of a chat's reply, whole or in chunks.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::backend::Logprobs;
use crate::model::Tokenizer;

/// JSON has no minus infinity.
const LOWEST_LOGPROB: f32 = -9999.0;

/// What a reply is to look like.
pub struct Form {
    /// The function whose arguments the text is.
    pub tool: Option<String>,
    pub is_constrained: bool,
    pub is_json: bool,
    pub with_logprobs: bool,
    pub with_usage_chunk: bool,
}

pub struct Reply {
    id: String,
    created: i64,
    model: String,
    pub form: Form,
    prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
}

/// Some of the answer, or all of it.
#[derive(Default)]
pub struct Piece {
    pub text: String,
    pub logprobs: Vec<Value>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Complete,
    TokenLimit,
    StopString,
}

impl Reply {
    pub fn new(model: String, form: Form, prompt_tokens: usize) -> Self {
        let id = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let created = Timestamp::now().as_second();
        Self { id, created, model, form, prompt_tokens, cached_tokens: 0, completion_tokens: 0 }
    }

    pub fn whole(&self, Piece { text, logprobs, ending }: Piece) -> Value {
        let mut message = json!({"role": "assistant", "content": null, "refusal": null});
        match &self.form.tool {
            Some(name) => message["tool_calls"] = json!([self.call(name, &text)]),
            None => message["content"] = text.into(),
        }
        self.completion(message, self.logprobs(logprobs), ending.map(|ending| self.finish_reason(ending)))
    }

    pub fn refusal(&self, cause: &str) -> Value {
        self.completion(json!({"role": "assistant", "content": null, "refusal": cause}), Value::Null, Some("stop"))
    }

    /// The role, a call's id and its name are sent once, since clients join the strings of all chunks.
    pub fn opening_chunk(&self) -> Value {
        let mut delta = json!({"role": "assistant", "content": ""});
        if let Some(name) = &self.form.tool {
            delta = json!({"role": "assistant", "content": null, "tool_calls": [self.call(name, "")]});
            delta["tool_calls"][0]["index"] = 0.into();
        }
        self.chunk(delta, Value::Null, None)
    }

    pub fn chunks(&self, Piece { text, logprobs, ending }: Piece) -> Vec<Value> {
        let mut chunks = Vec::new();
        if !text.is_empty() || !logprobs.is_empty() {
            let delta = match self.form.tool {
                Some(_) => json!({"tool_calls": [{"index": 0, "function": {"arguments": text}}]}),
                None => json!({"content": text}),
            };
            chunks.push(self.chunk(delta, self.logprobs(logprobs), None));
        }
        if let Some(ending) = ending {
            chunks.extend(self.closing_chunks(self.finish_reason(ending)));
        }
        chunks
    }

    pub fn refusal_chunks(&self, cause: &str) -> Vec<Value> {
        let refusal = self.chunk(json!({"role": "assistant", "refusal": cause}), Value::Null, None);
        [refusal].into_iter().chain(self.closing_chunks("stop")).collect()
    }

    fn finish_reason(&self, ending: Ending) -> &'static str {
        match ending {
            Ending::TokenLimit => "length",
            // Clients take `stop` to mean that the text meets its constraint.
            Ending::StopString if self.form.is_constrained => "length",
            Ending::Complete if self.form.tool.is_some() => "tool_calls",
            Ending::Complete | Ending::StopString => "stop",
        }
    }

    fn call(&self, name: &str, arguments: &str) -> Value {
        json!({"id": format!("call_{}", self.id), "type": "function", "function": {"name": name, "arguments": arguments}})
    }

    fn logprobs(&self, tokens: Vec<Value>) -> Value {
        if self.form.with_logprobs { json!({"content": tokens, "refusal": null}) } else { Value::Null }
    }

    fn completion(&self, message: Value, logprobs: Value, finish_reason: Option<&str>) -> Value {
        let choice = json!({"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish_reason});
        self.envelope("chat.completion", vec![choice], Some(self.usage()))
    }

    fn chunk(&self, delta: Value, logprobs: Value, finish_reason: Option<&str>) -> Value {
        let choice = json!({"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason});
        self.envelope("chat.completion.chunk", vec![choice], self.form.with_usage_chunk.then_some(Value::Null))
    }

    fn closing_chunks(&self, finish_reason: &str) -> impl Iterator<Item = Value> {
        let usage = || self.envelope("chat.completion.chunk", Vec::new(), Some(self.usage()));
        let last = self.chunk(json!({}), Value::Null, Some(finish_reason));
        [last].into_iter().chain(self.form.with_usage_chunk.then(usage))
    }

    fn envelope(&self, object: &str, choices: Vec<Value>, usage: Option<Value>) -> Value {
        let id = format!("chatcmpl-{}", self.id);
        let mut reply = json!({"id": id, "object": object, "created": self.created, "model": self.model});
        reply["choices"] = choices.into();
        if let Some(usage) = usage {
            reply["usage"] = usage;
        }
        reply
    }

    fn usage(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": 0},
        })
    }
}

/// One token's entry in `logprobs.content`.
pub fn logprobs(tokenizer: &Tokenizer, token: u32, seen: &Logprobs) -> Value {
    let entry = |token: u32, logprob: f32| {
        let bytes = tokenizer.bytes(token).unwrap_or_default();
        json!({"token": String::from_utf8_lossy(bytes), "logprob": logprob.max(LOWEST_LOGPROB), "bytes": bytes})
    };
    let mut chosen = entry(token, seen.chosen);
    chosen["top_logprobs"] = seen.top.iter().map(|&(token, logprob)| entry(token, logprob)).collect();
    chosen
}
