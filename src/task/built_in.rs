//! The built-in tasks: the folders of `data/`, embedded in the binary.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// The built-in task that is used where none is named.
pub const BUILT_IN: &str = "tickets";

/// A task file and its tickets.
pub struct BuiltIn {
    name: &'static str,
    /// Each one's name and text.
    files: [(&'static str, &'static str); 3],
}

macro_rules! embedded {
    ($name:literal) => {
        embedded!($name, ["task.json", "development.jsonl", "test.jsonl"])
    };
    ($name:literal, [$($file:literal),*]) => {
        BuiltIn { name: $name, files: [$(($file, include_str!(concat!("../../data/", $name, "/", $file)))),*] }
    };
}

static ALL: [BuiltIn; 3] = [embedded!("tickets"), embedded!("tickets-fr"), embedded!("analysis")];

impl BuiltIn {
    pub fn names() -> [&'static str; 3] {
        ALL.each_ref().map(|built_in| built_in.name)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|built_in| built_in.name == name)
    }

    pub(super) fn file(&self, name: &str) -> Result<&'static str> {
        Ok(self.files.iter().find(|(file, _)| *file == name).context("not embedded")?.1)
    }

    /// The folder must be new, so that no edited task is ever replaced.
    pub fn write_into(&self, folder: &Path) -> Result<()> {
        let cannot = || format!("cannot make {}; name a new folder inside one that exists", folder.display());
        fs::create_dir(folder).with_context(cannot)?;
        self.files.iter().try_for_each(|(name, text)| {
            fs::write(folder.join(name), text).with_context(|| format!("cannot write {name} in {}", folder.display()))
        })
    }
}
