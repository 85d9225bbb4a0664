//! A loaded model, as the handlers see it.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::classify::ServedTask;
use super::constraints::Constraints;
use super::error::{ApiError, Result};
use super::metrics::Metrics;
use super::worker::{EngineLoop, Worker};
use crate::constraint::Compiler;
use crate::engine::Engine;
use crate::model::{ChatTemplate, Checkpoint, Message, Prompt, Tokenizer};
use crate::task::{Options, Prepared};

/// What a server is started with.
pub struct Served {
    pub checkpoint: Checkpoint,
    pub engine: Engine,
    /// For `/v1/classify`.
    pub task: Option<(Prepared, Options)>,
}

pub(super) struct Service {
    /// The name that replies give.
    pub model: String,
    pub started: Timestamp,
    pub tokenizer: Arc<Tokenizer>,
    pub constraints: Constraints,
    pub task: Option<ServedTask>,
    pub worker: Worker,
    chat: ChatTemplate,
}

impl Service {
    pub fn new(served: Served, metrics: Arc<Metrics>) -> anyhow::Result<(Self, EngineLoop)> {
        let Served { checkpoint: Checkpoint { name, config, tokenizer, chat, .. }, mut engine, task } = served;
        let task = task.map(|(prepared, options)| ServedTask::new(&mut engine, prepared, &options)).transpose()?;
        // Clients need not learn where this machine keeps its files.
        let file_name = Path::new(&name).file_name().filter(|_| Path::new(&name).exists());
        let model = file_name.map_or(name.as_str().into(), |name| name.to_string_lossy()).into_owned();
        let constraints = Constraints::new(Compiler::new(tokenizer.clone(), config.vocabulary), metrics.clone());
        let (worker, engine_loop) = Worker::new(engine, metrics);
        Ok((Self { model, started: Timestamp::now(), tokenizer, constraints, task, worker, chat }, engine_loop))
    }

    /// `param` is the field that the messages came from.
    pub fn prompt(&self, messages: &[Message], param: &str) -> Result<Prompt> {
        self.chat.prompt(&self.tokenizer, messages).map_err(|error| ApiError::invalid(param, error))
    }
}
