//! Scores as tables, for one run or for several side by side.

use std::collections::BTreeSet;
use std::iter::once;

use serde_json::Value;
use trieage::constraint::Field;
use trieage::eval::{Comparison, Confusion, Counts, Paired, Rates, Scores, Share};
use trieage::records::{excerpt, plain, printable};

use super::table::{percent, table};

/// A run's name and scores.
pub type Run<'a> = (String, &'a Scores);

/// With more values than this, a matrix is too wide to read and its largest mistakes are listed instead.
const MAX_MATRIX_VALUES: usize = 10;
const MAX_LISTED: usize = 15;
const NO_ANSWER: &str = "(none)";

/// Every table that has something to say.
pub fn report(fields: &[Field], runs: &[Run], comparison: Option<&Comparison>) -> String {
    let mut parts = vec![runs.iter().map(counts).collect::<Vec<_>>().join("\n"), rates(runs)];
    parts.extend(problems(runs));
    parts.extend(families(runs));
    match comparison {
        Some(comparison) => parts.push(paired(comparison, &runs[0].0, &runs[1].0)),
        None => {
            parts.extend(fields.iter().zip(&runs[0].1.confusion.0).map(|(field, (_, cells))| confusion(field, cells)))
        }
    }
    parts.join("\n\n")
}

fn counts((name, scores): &Run) -> String {
    let Counts { labelled, missing, unlabelled, blank_labels, left_out } = scores.counts;
    let notes = [
        (missing, "with no result, counted as errors"),
        (unlabelled, "results with no label, left out"),
        (blank_labels, "blank fields, not scored"),
        (left_out, "that the head was fitted on, left out"),
    ];
    let notes = notes.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("; {count} {what}"));
    format!("{}: {labelled} labelled tickets{}", printable(name), notes.collect::<String>())
}

fn named(rates: &Rates<Share>) -> Vec<(String, Share)> {
    let whole = [
        ("valid JSON", rates.json_valid),
        ("valid against the schema", rates.schema_valid),
        ("finished", rates.completed),
        ("cut off", rates.length),
        ("exact", rates.exact),
    ];
    let fields = rates.fields.0.iter().map(|(name, share)| (format!("  {name}"), *share));
    let last = ("right fields in any JSON".into(), rates.field_accuracy);
    whole.into_iter().map(|(name, share)| (name.into(), share)).chain(fields).chain([last]).collect()
}

/// Form and meaning, each with its count and its 95% interval.
fn rates(runs: &[Run]) -> String {
    let header = once("").chain(runs.iter().flat_map(|(name, _)| [name, "count", "95% interval"]));
    let mut rows: Vec<_> = named(&runs[0].1.rates).into_iter().map(|(name, _)| vec![name]).collect();
    for (_, scores) in runs {
        for (row, (_, share)) in rows.iter_mut().zip(named(&scores.rates)) {
            let interval = share.interval().map(|[low, high]| format!("{} to {}", percent(low), percent(high)));
            row.extend([share.to_string(), format!("{}/{}", share.count, share.total), interval.unwrap_or_default()]);
        }
    }
    table(header, rows, 1)
}

/// A table with some leading columns, then one for each run. `None` if it would have no rows.
fn by_run(leading: [&str; 2], runs: &[Run], rows: Vec<Vec<String>>, text_columns: usize) -> Option<String> {
    let header = leading.into_iter().chain(runs.iter().map(|(name, _)| name.as_str()));
    (!rows.is_empty()).then(|| table(header, rows, text_columns))
}

fn problems(runs: &[Run]) -> Option<String> {
    let seen: BTreeSet<_> = runs.iter().flat_map(|(_, scores)| scores.problems.keys()).collect();
    let rows = seen.into_iter().map(|problem| {
        let counts = runs.iter().map(|(_, scores)| scores.problems.get(problem).unwrap_or(&0).to_string());
        [problem.to_string(), problem.action().to_string()].into_iter().chain(counts).collect()
    });
    by_run(["problem", "action"], runs, rows.collect(), 2)
}

fn families(runs: &[Run]) -> Option<String> {
    let rows = runs[0].1.families.iter().map(|(name, family)| {
        let exact = runs.iter().map(|(_, scores)| scores.families[name].rates.exact.to_string());
        [excerpt(name, 40), family.labelled.to_string()].into_iter().chain(exact).collect()
    });
    by_run(["exact, by family", "tickets"], runs, rows.collect(), 1)
}

fn confusion(field: &Field, confusion: &Confusion) -> String {
    // Quotes are needed only where `"1"` could be taken for `1`.
    let all_strings = field.values.iter().all(Value::is_string);
    let name = |value: Option<&Value>| match value {
        Some(value) => excerpt(&if all_strings { plain(value) } else { value.to_string() }, 50),
        None => NO_ANSWER.into(),
    };
    if field.values.len() > MAX_MATRIX_VALUES {
        let mistakes = confusion.mistakes();
        let rows = mistakes
            .iter()
            .take(MAX_LISTED)
            .map(|cell| [name(Some(&cell.label)), name(cell.answer.as_ref()), cell.count.to_string()]);
        let list = table([&format!("{}: label", field.name), "mistaken for", "tickets"], rows, 2);
        return match mistakes.len().saturating_sub(MAX_LISTED) {
            _ if mistakes.is_empty() => format!("{}: no mistakes", printable(&field.name)),
            0 => list,
            more => format!("{list}\n and {more} more pairs; --json has them all"),
        };
    }
    let unanswered = confusion.cells.iter().any(|cell| cell.answer.is_none()).then_some(None);
    let answers: Vec<_> = field.values.iter().map(Some).chain(unanswered).collect();
    let header = once(format!("{}: label ↓ answer →", field.name)).chain(answers.iter().map(|&answer| name(answer)));
    let rows = field.values.iter().map(|label| {
        once(name(Some(label))).chain(answers.iter().map(|&answer| confusion.count(label, answer).to_string()))
    });
    table(header, rows, 1)
}

fn paired(comparison: &Comparison, first: &str, second: &str) -> String {
    let (only_first, only_second) = (format!("only {first}"), format!("only {second}"));
    let row = |name: String, pair: &Paired| {
        let counts = [pair.both, pair.only_first.len(), pair.only_second.len(), pair.neither];
        let p_value = if pair.p_value < 0.001 { "<0.001".into() } else { format!("{:.3}", pair.p_value) };
        once(name).chain(counts.map(|count| count.to_string())).chain([p_value])
    };
    let fields = comparison.fields.0.iter().map(|(name, pair)| row(format!("  {name}"), pair));
    let rows = once(row("exact".into(), &comparison.exact)).chain(fields);
    let mut text = table(["right in", "both", &only_first, &only_second, "neither", "McNemar p"], rows, 1);
    for (name, ids) in [(first, &comparison.exact.only_first), (second, &comparison.exact.only_second)] {
        if !ids.is_empty() {
            let listed: Vec<_> = ids.iter().take(MAX_LISTED).map(|id| excerpt(&plain(id), 40)).collect();
            let rest = if ids.len() > MAX_LISTED { ", … (--json has them all)" } else { "" };
            text += &format!("\nExact only in {}: {}{rest}", printable(name), listed.join(", "));
        }
    }
    text
}
