//! A profile for people to read. Where the device keeps no time, only the counts have columns.

use std::collections::BTreeMap;
use std::iter::once;

use indicatif::{DecimalBytes, HumanCount};
use trieage::eval::profile::{Cost, Kernel, Profile, SweepPoint, Variant};
use trieage::records::printable;

use super::table::{percent, table};

pub fn tables(profile: &Profile) -> String {
    let mut parts = vec![heading(profile), costs("One step", &profile.step)];
    if let Some(ratio) = profile.fused_over_unmasked {
        parts.push(format!("The fused step takes {ratio:.2} of the unmasked step's time."));
        parts.push(costs("The head alone, cold", &profile.head));
    }
    parts.extend([kernels(profile), sweep(profile)]);
    if !profile.products.is_empty() {
        parts.push(products(profile));
    }
    parts.join("\n\n") + "\n"
}

fn heading(profile: &Profile) -> String {
    let Profile { model, device, context_tokens, allowed_tokens, vocabulary, repeats, .. } = profile;
    let weights = if profile.random_weights { " (seeded random weights)" } else { "" };
    let details: Vec<String> = device.details.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    let method = match profile.limit_gb_per_s {
        Some(limit) => format!("Times are in µs, over {repeats} rounds. Memory was read at up to {limit:.1} GB/s."),
        None => "This device keeps no time, so there are counts and no times.".into(),
    };
    let lines = [
        format!("{model}{weights} on {}", device.name),
        details.join("; "),
        format!("The context has {context_tokens} tokens, and the mask allows {allowed_tokens} of {vocabulary}."),
        method,
    ];
    lines.map(|line| printable(&line).into_owned()).join("\n")
}

fn costs(title: &str, costs: &BTreeMap<Variant, Cost>) -> String {
    let rows = costs.iter().map(|(variant, Cost { wall, device, host_bytes, head_bytes, token })| {
        vec![
            (title, Some(variant.name().into())),
            ("wall p50", wall.p50_us.map(figure)),
            ("p90", wall.p90_us.map(figure)),
            ("p99", wall.p99_us.map(figure)),
            ("device p50", device.p50_us.map(figure)),
            ("p90", device.p90_us.map(figure)),
            ("p99", device.p99_us.map(figure)),
            ("bytes to host", Some(count(*host_bytes))),
            ("head read", Some(size(*head_bytes))),
            ("token", Some(token.to_string())),
        ]
    });
    known_columns(rows.collect())
}

fn kernels(profile: &Profile) -> String {
    let rows = profile.kernels.iter().map(|cost| {
        vec![
            ("Kernels of a step", Some(name(cost.kernel))),
            ("calls", Some(count(cost.calls))),
            ("read", Some(size(cost.bytes))),
            ("p50", cost.p50_us.map(figure)),
            ("GB/s", cost.gb_per_s.map(figure)),
            ("of the limit", cost.share_of_limit.map(percent)),
        ]
    });
    known_columns(rows.collect())
}

fn sweep(profile: &Profile) -> String {
    let masks = || profile.sweep.chunk_by(|a, b| a.allowed_tokens == b.allowed_tokens);
    let column = |point: &SweepPoint| format!("{} × {}", point.variant.name(), point.batch);
    let header = once("allowed".into()).chain(masks().take(1).flatten().map(column));
    let cell = |SweepPoint { cost, .. }: &SweepPoint| cost.wall.p50_us.map_or_else(|| size(cost.head_bytes), figure);
    let rows = masks().map(|points| once(count(points[0].allowed_tokens)).chain(points.iter().map(cell)));
    let what = if profile.device.keeps_time { "The head alone, cold: wall p50" } else { "The head's bytes a sequence" };
    format!("{what}, by allowed tokens and batch size\n{}", table(header, rows, 0))
}

fn products(profile: &Profile) -> String {
    let passes = || profile.products.chunk_by(|a, b| a.rows == b.rows);
    let header = once("rows".into()).chain(passes().take(1).flatten().map(|product| name(product.kernel)));
    let rows = passes().map(|products| {
        once(count(products[0].rows)).chain(products.iter().map(|product| figure(1e3 * product.tflop_per_s)))
    });
    format!("Matrix products: GFLOP/s\n{}", table(header, rows, 0))
}

/// A table from rows of cells with their headings, less the columns that have no value.
fn known_columns(rows: Vec<Vec<(&str, Option<String>)>>) -> String {
    let header: Vec<&str> = rows[0].iter().filter(|(_, cell)| cell.is_some()).map(|(heading, _)| *heading).collect();
    table(header, rows.into_iter().map(|row| row.into_iter().filter_map(|(_, cell)| cell)), 1)
}

/// As the JSON spells it.
fn name(kernel: Kernel) -> String {
    serde_json::json!(kernel).as_str().unwrap_or_default().into()
}

fn figure(value: f64) -> String {
    if value < 100.0 { format!("{value:.1}") } else { count(value.round() as usize) }
}

fn count(count: usize) -> String {
    HumanCount(count as u64).to_string()
}

fn size(bytes: usize) -> String {
    DecimalBytes(bytes as u64).to_string()
}
