//! The JSON Schema Test Suite, which is kept outside the project.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::Value;
use trieage::constraint::Source;

use super::{TINY, validator};
use crate::support::harness::Skipped;

tests![no_invalid_instance_is_accepted_and_the_docs_give_the_counts];

const SUITE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/json-schema-test-suite/tests/draft2020-12");

fn groups_in(folder: &Path) -> Result<Vec<Value>> {
    let mut groups = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        groups.extend(if path.is_dir() { groups_in(&path)? } else { serde_json::from_slice(&fs::read(path)?)? });
    }
    Ok(groups)
}

fn no_invalid_instance_is_accepted_and_the_docs_give_the_counts() -> Result<()> {
    if !Path::new(SUITE).exists() {
        bail!(Skipped("no ../shared/data/json-schema-test-suite"));
    }
    let groups = groups_in(Path::new(SUITE))?;
    let (mut compiled_count, mut valid, mut reached, mut invalid) = (0, 0, 0, 0);
    for group in &groups {
        let schema = &group["schema"];
        let Ok(compiled) = TINY.compiler.compile(&Source::Schema(schema.clone())) else { continue };
        compiled_count += 1;
        for test in group["tests"].as_array().into_iter().flatten() {
            let accepted = TINY.accepts(&compiled, &test["data"].to_string())?;
            if test["valid"] == true {
                (valid, reached) = (valid + 1, reached + usize::from(accepted));
            } else {
                assert!(!accepted, "{} under {schema}", test["data"]);
                invalid += 1;
            }
        }
        let validator = validator(schema)?;
        for seed in 0..3 {
            let text = TINY.wander(TINY.walker(&compiled)?, seed)?;
            assert!(validator.is_valid(&text.parse()?), "{text} under {schema}");
        }
    }
    let docs = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/schemas.md"))?;
    let row = format!("| {compiled_count} of {} | 0 of {invalid} | {reached} of {valid} |", groups.len());
    assert!(docs.contains(&row), "docs/schemas.md should have the row {row}");
    Ok(())
}
