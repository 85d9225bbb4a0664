//! What the names of GGUF files say: the shards of a set, and the quantisation.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::shard::SUPPORTED_FILES;

/// The starts of the names of quantisations that are made of unsupported types.
const UNSUPPORTED: [&str; 7] = ["Q2", "Q3", "Q4_1", "Q5_1", "IQ", "TQ", "MXFP"];

/// `PREFIX-00002-of-00003.gguf` gives the prefix and 3.
fn split(name: &str) -> Option<(&str, usize)> {
    let number = |digits: &str| digits.parse::<u16>().ok().filter(|&number| format!("{number:05}") == digits);
    let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (prefix, index) = rest.rsplit_once('-')?;
    (1..=number(count)?).contains(&number(index)?).then_some((prefix, number(count)?.into()))
}

/// Every file of the set that `name` belongs to, in order.
pub fn shard_names(name: &str) -> Vec<String> {
    match split(name) {
        Some((prefix, count)) => (1..=count).map(|index| format!("{prefix}-{index:05}-of-{count:05}.gguf")).collect(),
        None => vec![name.to_owned()],
    }
}

/// The models among a repository's files, each by its name without shard number or extension, with one of its files.
/// Where a model is there both whole and split, that is the whole one.
fn models(files: &[String]) -> BTreeMap<&str, &str> {
    let shards = files.iter().filter_map(|file| Some((split(file)?.0, file.as_str())));
    let whole = files.iter().filter(|file| split(file).is_none());
    let whole = whole.filter_map(|file| Some((file.strip_suffix(".gguf")?, file.as_str())));
    // An `mmproj` file is a model's image encoder.
    shards.chain(whole).filter(|(model, _)| !model.contains("mmproj")).collect()
}

/// What could follow the colon for each model among `files`.
pub fn quantisations(files: &[String]) -> Vec<&str> {
    models(files).into_keys().filter_map(|model| model.rsplit(['-', '.', '/']).next()).collect()
}

/// The shards of the one model whose name ends in `quantisation`, in any case.
pub fn choose(files: &[String], quantisation: &str) -> Result<Vec<String>> {
    let wanted = quantisation.to_uppercase();
    let matches = |model: &str| {
        let before = model.to_uppercase().strip_suffix(&wanted).map(|before| before.chars().last());
        matches!(before, Some(None | Some('-' | '.' | '_' | '/')))
    };
    let found: Vec<_> = models(files).into_iter().filter(|(model, _)| matches(model)).collect();
    match found[..] {
        [(_, file)] => Ok(shard_names(file)),
        [] if models(files).is_empty() => bail!("it has no GGUF file; leave out :{quantisation}"),
        [] => bail!("it has no {quantisation} file; choose one of {}", quantisations(files).join(", ")),
        _ => {
            let names: Vec<_> = found.iter().map(|(model, _)| *model).collect();
            bail!("{quantisation} fits several files; after the colon put one of {}", names.join(", "))
        }
    }
}

/// Spares a download of gigabytes that would then be refused.
pub fn refuse_unsupported(quantisation: &str) -> Result<()> {
    let is_unsupported = UNSUPPORTED.iter().any(|start| quantisation.to_uppercase().starts_with(start));
    ensure!(!is_unsupported, "the quantisation {quantisation} is not supported; {SUPPORTED_FILES}");
    Ok(())
}
