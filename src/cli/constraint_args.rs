//! The options that name a constraint.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use trieage::constraint::Source;
use trieage::records::{parse_strict, read_text};

/// Parsed, JSON can take 90 times its size.
const MAX_SCHEMA_BYTES: usize = 2 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Constraint")]
#[group(multiple = false)]
pub struct ConstraintArgs {
    /// A JSON Schema that the text must fit
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,

    /// A regular expression that the whole text must match
    #[arg(long, value_name = "R", allow_hyphen_values = true)]
    pub regex: Option<String>,

    /// A grammar in Lark or GBNF that the text must fit
    #[arg(long, value_name = "FILE")]
    pub grammar: Option<PathBuf>,
}

impl ConstraintArgs {
    /// The constraint, if one was named. Its faults are found here, before a model is opened.
    pub fn source(&self) -> Result<Option<Source>> {
        let source = match (&self.schema, &self.regex, &self.grammar) {
            (Some(path), ..) => Source::Schema(read_schema(path)?),
            (_, Some(regex), _) => Source::Regex(regex.clone()),
            (.., Some(path)) => Source::Grammar(read_text(path)?),
            _ => return Ok(None),
        };
        source.check().with_context(|| self.name())?;
        Ok(Some(source))
    }

    /// What an error calls it.
    pub fn name(&self) -> String {
        self.schema.as_ref().or(self.grammar.as_ref()).map_or("--regex".into(), |path| path.display().to_string())
    }
}

pub fn read_schema(path: &Path) -> Result<Value> {
    let (text, name) = (read_text(path)?, path.display());
    ensure!(
        text.len() <= MAX_SCHEMA_BYTES,
        "{name} is over the limit of {} MiB; use fewer values",
        MAX_SCHEMA_BYTES >> 20
    );
    parse_strict(&text).with_context(|| format!("{name} is not valid JSON"))
}
