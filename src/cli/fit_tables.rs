//! What `fit` prints: what to expect of the head, and what to do about the labels.

use serde_json::Value;
use trieage::eval::{Accuracy, Calibration, Expectation, FEW_EXAMPLES, FieldExpectation, Share, ValueExpectation};
use trieage::records::{excerpt, plain, printable};

use super::table::{percent, table};

const MAX_LISTED: usize = 10;
const MAX_RECALLS: usize = 200;
const THRESHOLDS: [f64; 7] = [0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95];

pub fn report(expectation: &Expectation) -> String {
    let mut parts = vec![counts(expectation), accuracies(expectation)];
    for (name, field) in &expectation.fields.0 {
        parts.push(recalls(name, field));
        parts.extend(confused(name, field));
    }
    parts
        .extend(expectation.calibration.iter().flat_map(|calibration| [review(calibration), reliability(calibration)]));
    parts.extend(doubts(expectation));
    let warnings: Vec<_> = expectation.fields.0.iter().flat_map(|(name, field)| warnings(name, field)).collect();
    parts.extend((!warnings.is_empty()).then(|| warnings.join("\n")));
    parts.join("\n\n")
}

fn name(value: &Value) -> String {
    excerpt(&plain(value), 50)
}

fn shown(share: Share) -> String {
    share.fraction().map_or("-".into(), percent)
}

fn more(total: usize, listed: usize) -> String {
    if total > listed { format!("\n and {} more; --json has them all", total - listed) } else { String::new() }
}

fn counts(expectation: &Expectation) -> String {
    let &Expectation { tickets, skipped, near_duplicates, held_out, .. } = expectation;
    let blank = expectation.fields.0.iter().map(|(_, field)| field.blank_labels).sum();
    let notes = [
        (skipped, "rows with no label, left out"),
        (blank, "blank labels, skipped"),
        (near_duplicates, "near-duplicates, held out together"),
    ];
    let notes: String =
        notes.iter().filter(|note| note.0 > 0).map(|(count, what)| format!("; {count} {what}")).collect();
    format!("{tickets} labelled tickets{notes}.\nBy cross-validation, with {held_out} of them each held out in turn:")
}

fn accuracies(expectation: &Expectation) -> String {
    let row = |name: String, accuracy: &Accuracy| {
        let interval = accuracy.fitted.interval().map(|[low, high]| format!("{} to {}", percent(low), percent(high)));
        [name, shown(accuracy.fitted), interval.unwrap_or_default(), shown(accuracy.unfitted), shown(accuracy.majority)]
    };
    let fields = expectation.fields.0.iter().map(|(name, field)| row(format!("  {name}"), &field.accuracy));
    let unfitted = format!("unfitted (on {})", expectation.exact.unfitted.total);
    let header = ["accuracy", "fitted", "95% interval", &unfitted, "majority guess"];
    table(header, [row("whole answer".into(), &expectation.exact)].into_iter().chain(fields), 1)
}

fn recalls(field_name: &str, field: &FieldExpectation) -> String {
    let row = |value: &ValueExpectation| [name(&value.value), value.examples.to_string(), shown(value.recall)];
    let rows = field.values.iter().take(MAX_RECALLS).map(row);
    table([field_name, "examples", "recall"], rows, 1) + &more(field.values.len(), MAX_RECALLS)
}

fn confused(field_name: &str, field: &FieldExpectation) -> Option<String> {
    // A list of single mistakes would be as long as the mistakes themselves.
    let repeated = field.confused.iter().enumerate().filter(|(place, pair)| pair.count > 1 || *place < 3);
    let rows =
        repeated.take(MAX_LISTED).map(|(_, pair)| [name(&pair.label), name(&pair.answer), pair.count.to_string()]);
    let header = [&format!("{field_name}: most confused"), "mistaken for", "tickets"];
    (!field.confused.is_empty()).then(|| table(header, rows, 2))
}

fn review(calibration: &Calibration) -> String {
    let rows = THRESHOLDS.map(|below| match calibration.thresholds.iter().rfind(|step| step.confidence >= below) {
        Some(step) => [below.to_string(), percent(step.answered), percent(step.accuracy)],
        None => [below.to_string(), percent(0.0), "-".into()],
    });
    table(["--review-below", "answered", "right among those"], rows, 1)
}

/// A bar for each bin's accuracy, with a mark where its confidence lies.
fn reliability(calibration: &Calibration) -> String {
    const CELLS: usize = 20;
    let cells = |share: f64| (share * CELLS as f64).round() as usize;
    let rows = calibration.bins.iter().map(|bin| {
        let mut bar: Vec<char> = (0..=CELLS).map(|cell| if cell < cells(bin.accuracy) { '█' } else { '·' }).collect();
        bar[cells(bin.confidence).min(CELLS)] = '|';
        [bar.into_iter().collect(), percent(bin.confidence), percent(bin.accuracy), bin.answers.to_string()]
    });
    let diagram = table(["reliability: █ right, | confidence", "confidence", "right", "tickets"], rows, 1);
    format!("{diagram}\n Expected calibration error: {:.3}", calibration.error)
}

fn doubts(expectation: &Expectation) -> Option<String> {
    let doubts = &expectation.doubted_labels;
    let rows = doubts.iter().take(MAX_LISTED).map(|doubt| {
        let place = format!("line {} (id {})", doubt.line, excerpt(&plain(&doubt.id), 20));
        let label = format!("{}: {}", doubt.field, name(&doubt.label));
        [place, excerpt(&doubt.text, 40), label, name(&doubt.answer), percent(doubt.probability)]
    });
    let header = ["labels that look wrong", "text", "label", "looks like", "probability"];
    (!doubts.is_empty()).then(|| table(header, rows, 4) + &more(doubts.len(), MAX_LISTED))
}

fn warnings(field_name: &str, field: &FieldExpectation) -> Vec<String> {
    let warn = |what: &str, holds: fn(&ValueExpectation) -> bool| {
        let names: Vec<_> = field.values.iter().filter(|value| holds(value)).map(|value| name(&value.value)).collect();
        let listed = names[..names.len().min(MAX_LISTED)].join(", ") + &more(names.len(), MAX_LISTED);
        (!names.is_empty()).then(|| format!("{}: {what}: {listed}", printable(field_name)))
    };
    let warnings = [
        warn(&format!("too few examples (under {FEW_EXAMPLES})"), |value| (1..FEW_EXAMPLES).contains(&value.examples)),
        warn("no examples, so reachable only by a ticket much like its name", |value| {
            value.examples == 0 && value.reachable
        }),
        warn("not reachable until it has more examples", |value| !value.reachable),
    ];
    warnings.into_iter().flatten().collect()
}
