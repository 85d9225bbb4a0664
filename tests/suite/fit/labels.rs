//! Labels that are missing, wrong or repeated, and what `fit` says of them.

use anyhow::Result;
use serde_json::{Value, json};

use super::{classify, fit, number, run, schema, tickets};
use crate::support::binary::Folder;

tests!(
    the_report_says_what_to_expect,
    blank_labels_are_skipped_and_counted,
    bad_labels_are_refused_with_their_row,
    a_wrong_label_is_pointed_out,
    near_duplicates_are_held_out_together,
    a_value_with_no_examples_stays_reachable,
    a_fit_that_is_too_large_is_refused,
    many_rows_are_judged_on_a_split,
);

fn report(folder: &Folder, rows: &[Value], more: &[&str]) -> Result<Value> {
    fit(folder, rows, &[&["--json"], more].concat())?.exits_with(0).json()
}

fn the_report_says_what_to_expect() -> Result<()> {
    let (folder, mut rows) = (Folder::new()?, tickets(0..36));
    rows.push(json!({"text": "hello, who is there?", "label": {"team": "\u{1b}[2Jdoor", "urgent": false}}));
    let text = fit(&folder, &rows, &[])?.exits_with(0).stdout;
    for part in ["unfitted", "majority guess", "recall", "most confused", "--review-below", "reliability", "too few"] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
    assert!(!text.contains('\u{1b}'));

    let report = report(&folder, &rows, &[])?;
    let (urgent, team) = (&report["fields"]["urgent"], &report["fields"]["team"]);
    assert_eq!((number(&urgent["majority"]), number(&team["majority"])), (19.0 / 37.0, 12.0 / 37.0));
    // The only example of its value cannot be right once it is held out.
    assert_eq!((&team["values"][0]["examples"], &team["values"][0]["recall"]), (&json!(1), &json!(0.0)));

    folder.write("greedy.jsonl", classify(&folder, &rows, &["--decode", "greedy"])?.exits_with(0).stdout)?;
    let greedy = folder.run(["evaluate", "greedy.jsonl", "--labels", "new.jsonl", "--json"])?.exits_with(0).json()?;
    assert_eq!((&report["exact"]["unfitted"], &team["unfitted"]), (&greedy["exact"], &greedy["fields"]["team"]));
    Ok(())
}

fn blank_labels_are_skipped_and_counted() -> Result<()> {
    let mut rows = tickets(0..24);
    rows[0]["label"]["team"] = json!(" ");
    rows[1]["label"]["team"] = Value::Null;
    rows[2]["label"] = json!({"team": "repairs"});
    rows[3]["label"] = Value::Null;
    let report = report(&Folder::new()?, &rows, &[])?;
    let blanks = ["team", "urgent"].map(|field| &report["fields"][field]["blank_labels"]);
    assert_eq!(json!([report["tickets"], report["skipped"], blanks]), json!([23, 1, [2, 1]]));
    assert_eq!(report["fields"]["team"]["values"].as_array().map(Vec::len), Some(3));
    Ok(())
}

fn bad_labels_are_refused_with_their_row() -> Result<()> {
    let folder = Folder::new()?;
    let schema = schema(&["accounts", "post", "repairs"]);
    folder.write("task.json", json!({"version": 1, "schema": schema, "tests": tickets(50..51)}).to_string())?;
    // The model does not exist, so every refusal comes before it is loaded.
    let refuses = |rows: &[Value], more: &[&str], words: &[&str]| -> Result<()> {
        fit(&folder, rows, &[&["--model", "./none"], more].concat())?
            .fails_saying(&[&["labelled.jsonl"], words].concat());
        Ok(())
    };
    let with = |edit: fn(&mut Value)| {
        let mut rows = tickets(0..6);
        edit(&mut rows[4]);
        rows
    };
    let task = ["--task", "task.json"];
    refuses(&with(|row| row["label"]["team"] = json!("mail")), &task, &["line 5", "\"mail\"", "allows"])?;
    refuses(&with(|row| row["label"]["team"] = json!(["post"])), &[], &["line 5", "one string"])?;
    refuses(&with(|row| row["label"]["team"] = json!("Post.")), &[], &["line 5", "line 2", "spell them alike"])?;
    refuses(&with(|row| *row = tickets(50..51).remove(0)), &task, &["line 5", "test tickets"])?;
    let one_class: Vec<_> = tickets(0..12).into_iter().step_by(3).collect();
    for more in [&task[..], &[]] {
        refuses(&one_class, more, &["lines 1 to 4", "\"team\"", "\"accounts\"", "one class"])?;
        refuses(&[], more, &["no rows"])?;
    }
    assert!(!folder.path("head").exists());
    Ok(())
}

fn a_wrong_label_is_pointed_out() -> Result<()> {
    let mut rows = tickets(0..90);
    rows[10]["label"]["team"] = json!("repairs");
    let doubt = &report(&Folder::new()?, &rows, &[])?["doubted_labels"][0];
    let said = json!([doubt["id"], doubt["line"], doubt["field"], doubt["label"], doubt["answer"]]);
    assert_eq!(said, json!([10, 11, "team", "repairs", "post"]));
    Ok(())
}

fn near_duplicates_are_held_out_together() -> Result<()> {
    // Labels that are pure chance, so only a twin could give one away.
    let mut random = fastrand::Rng::with_seed(1);
    let mut triplets = |_| {
        let (text, label): (String, _) = ((0..60).map(|_| random.lowercase()).collect(), random.u8(..4));
        [format!("{text} x"), text.to_uppercase(), text].map(|text| json!({"text": text, "label": {"lot": label}}))
    };
    let rows: Vec<_> = (0..30).flat_map(&mut triplets).collect();
    let report = report(&Folder::new()?, &rows, &[])?;
    assert_eq!(report["near_duplicates"], 90);
    assert!(number(&report["exact"]["fitted"]) < 0.5, "{}", report["exact"]);

    let copies = [0, 1].map(|label| json!({"text": "the same", "label": {"lot": label}}));
    fit(&Folder::new()?, &copies, &[])?.fails_saying(&["near-duplicates"]);
    Ok(())
}

fn a_value_with_no_examples_stays_reachable() -> Result<()> {
    let folder = Folder::new()?;
    folder.write("schema.json", schema(&["accounts", "post", "repairs", "lost_keys"]).to_string())?;
    let text = fit(&folder, &tickets(0..36), &["--schema", "schema.json"])?.exits_with(0).stdout;
    assert!(text.contains("no examples, so reachable only by a ticket much like its name: lost_keys"), "{text}");
    let result = run(&folder, &["classify", "--head", "head", "--text", "lost keys"])?.exits_with(0).json()?;
    assert_eq!(result["output"]["team"], "lost_keys");
    Ok(())
}

fn a_fit_that_is_too_large_is_refused() -> Result<()> {
    let folder = Folder::new()?;
    fit(&folder, &tickets(0..25_001), &["--model", "./none"])?.fails_saying(&["over 25000 rows", "sample"]);
    let rows: Vec<_> = (0..12_000).map(|id| json!({"text": format!("t{id}"), "label": {"code": id}})).collect();
    let codes = json!({"enum": (0..12_000).collect::<Vec<_>>()});
    let schema = json!({"type": "object", "properties": {"code": codes}, "required": ["code"]});
    folder.write("task.json", json!({"version": 1, "schema": schema, "prompt": "Give its code."}).to_string())?;
    fit(&folder, &rows, &["--task", "task.json"])?.fails_saying(&["12000 values", "GiB", "fewer"]);
    Ok(())
}

fn many_rows_are_judged_on_a_split() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(2);
    let mut row = |id: usize| {
        let text: String =
            (0..12).map(|_| if id.is_multiple_of(2) { random.lowercase() } else { random.uppercase() }).collect();
        json!({"text": text, "label": {"shouts": id % 2 == 1}})
    };
    let (folder, rows) = (Folder::new()?, (0..2350).map(&mut row).collect::<Vec<_>>());
    let report = report(&folder, &rows[..2300], &[])?;
    assert_eq!((&report["tickets"], &report["held_out"]), (&json!(2300), &json!(2000)));
    assert!(number(&report["exact"]["fitted"]) > 0.98);
    assert!(super::exact(&classify(&folder, &rows[2300..], &[])?.exits_with(0).rows()?, &rows[2300..]) >= 49);
    Ok(())
}
