//! An experiment's findings as one HTML file that needs nothing else. The template escapes everything but the charts.

mod charts;
mod mistakes;

use std::collections::BTreeSet;

use anyhow::Result;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::json;

use super::experiment::Findings;
use crate::task::Task;

const TEMPLATES: [(&str, &str); 3] = [
    ("report.html", include_str!("report.html")),
    ("style.css", include_str!("style.css")),
    ("filter.js", include_str!("filter.js")),
];

pub fn html(task: &Task, findings: &Findings) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
    environment.add_filter("percent", |share: f64| format!("{:.1}%", 100.0 * share));
    environment.add_filter("fixed", |number: f64, places: usize| format!("{number:.places$}"));
    environment.add_filter("quoted", |text: &str| json!(text).to_string());
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    let problems: BTreeSet<_> = findings.modes.iter().flat_map(|mode| mode.scores.problems.keys()).collect();
    let page = json!({
        "run": findings,
        "table": findings.table(),
        "charts": charts::Charts::of(&findings.modes)?,
        "confusion": findings.modes.iter().map(mistakes::matrices).collect::<Vec<_>>(),
        "wrong": mistakes::wrong_answers(task, &findings.modes),
        "problems": problems,
        "fields": findings.modes[0].scores.fields.iter().map(|field| &field.name).collect::<Vec<_>>(),
    });
    Ok(environment.get_template("report.html")?.render(Serde(page))?)
}
