//! The profile as pictures. Where the device keeps no time, they show bytes.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Cost, Profile, Variant};
use crate::eval::chart::{Bars, Lines, Scale};

type Draw = fn(&Profile) -> Result<String>;

/// Each chart's file name, and what draws its SVG.
pub const CHARTS: [(&str, Draw); 2] = [("step.svg", step), ("sweep.svg", sweep)];

fn step(profile: &Profile) -> Result<String> {
    let bars = |height: fn(&Cost) -> f64, parts: &[&BTreeMap<Variant, Cost>]| {
        Variant::ALL.map(|variant| (variant.name().into(), parts.iter().map(|part| height(&part[&variant])).collect()))
    };
    if !profile.device.keeps_time {
        let series = &bars(|cost| cost.host_bytes as f64, &[&profile.step]);
        return Bars { groups: &["one step".into()], y: ("bytes to the host", Scale::Log), series }.svg();
    }
    let series = &bars(|cost| cost.wall.p50_us.unwrap_or_default() / 1e3, &[&profile.step, &profile.head]);
    Bars { groups: &["whole step".into(), "head alone".into()], y: ("median, ms", Scale::Linear), series }.svg()
}

fn sweep(profile: &Profile) -> Result<String> {
    let mut lines: BTreeMap<(Variant, usize), Vec<(f64, f64)>> = BTreeMap::new();
    for point in &profile.sweep {
        let height = point.cost.wall.p50_us.unwrap_or(point.cost.head_bytes as f64);
        lines.entry((point.variant, point.batch)).or_default().push((point.allowed_tokens as f64, height));
    }
    let named = lines.into_iter().map(|((variant, batch), line)| (format!("{} × {batch}", variant.name()), line));
    let y = if profile.device.keeps_time { "head alone, µs" } else { "bytes of the head" };
    Lines { x: ("allowed tokens", Scale::Log), y: (y, Scale::Log), series: &named.collect::<Vec<_>>(), diagonal: false }
        .svg()
}
