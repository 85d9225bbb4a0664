//! The report's charts, as SVG.

use anyhow::Result;
use serde::Serialize;

use crate::eval::chart::{Bars, Lines, Scale, Series};
use crate::eval::experiment::ModeFindings;
use crate::eval::{Calibration, Share};

/// A chart that has nothing to show is `None`.
#[derive(Serialize)]
pub struct Charts {
    form_and_meaning: String,
    time: Option<String>,
    passes: String,
    reliability: Option<String>,
    coverage: Option<String>,
}

impl Charts {
    pub fn of(modes: &[ModeFindings]) -> Result<Self> {
        let groups: Vec<String> = modes.iter().map(|mode| mode.mode.clone()).collect();
        let bars = |y, series: &[Series<f64>]| Bars { groups: &groups, y, series }.svg();
        let heights = |name: &str, height: &dyn Fn(&ModeFindings) -> Option<f64>| -> Series<f64> {
            (name.into(), modes.iter().filter_map(height).collect())
        };
        let shares = |name, share: fn(&ModeFindings) -> Share| heights(name, &|mode| share(mode).fraction());
        let form_and_meaning = [
            shares("valid JSON", |mode| mode.scores.rates.json_valid),
            shares("fits the schema", |mode| mode.scores.rates.schema_valid),
            shares("exact", |mode| mode.scores.rates.exact),
        ];
        let time = [
            heights("alone, median", &|mode| Some(mode.timing?.alone.p50_ms)),
            heights("in bulk", &|mode| Some(mode.timing?.bulk_ms)),
        ];
        let passes =
            [heights("passes", &|mode| Some(mode.passes)), heights("tokens written", &|mode| Some(mode.tokens))];

        let curves = |x, diagonal, points: fn(&Calibration) -> Vec<(f64, f64)>| {
            let line = |mode: &ModeFindings| Some((mode.mode.clone(), points(mode.calibration.as_ref()?)));
            let series: Vec<_> = modes.iter().filter_map(line).collect();
            let lines =
                Lines { x: (x, Scale::Percent), y: ("right answers", Scale::Percent), series: &series, diagonal };
            (!series.is_empty()).then(|| lines.svg()).transpose()
        };
        Ok(Self {
            form_and_meaning: bars(("test tickets", Scale::Percent), &form_and_meaning)?,
            time: modes[0].timing.map(|_| bars(("ms a ticket", Scale::Linear), &time)).transpose()?,
            passes: bars(("for a ticket", Scale::Linear), &passes)?,
            reliability: curves("confidence", true, |calibration| {
                calibration.bins.iter().map(|bin| (bin.confidence, bin.accuracy)).collect()
            })?,
            coverage: curves("tickets answered", false, |calibration| {
                calibration.thresholds.iter().map(|threshold| (threshold.answered, threshold.accuracy)).collect()
            })?,
        })
    }
}
