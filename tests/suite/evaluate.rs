use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use trieage::eval::{AnswerKey, Share, mcnemar};
use trieage::records::{ResultRow, SavedResult, text_hash};
use trieage::task::Task;

use crate::support::binary::{Folder, Run};

tests![
    form_and_meaning_are_scored_apart,
    field_accuracy_counts_fields_in_anything_that_parses,
    the_tables_show_rates_problems_families_and_confusion,
    chat_completions_are_judged_by_the_same_gate,
    a_missing_result_fails_and_an_unlabelled_one_is_left_out,
    an_uncertain_answer_is_counted_and_still_credited,
    rows_that_cannot_be_paired_or_read_are_errors,
    values_are_compared_with_their_types,
    blank_labels_are_not_scored,
    without_a_task_it_says_what_it_assumed,
    many_values_get_a_list_of_mistakes_with_no_control_characters,
    two_runs_are_compared_ticket_by_ticket,
    tickets_can_be_left_out_by_their_hash,
    intervals_and_p_values_match_references,
];

const RIGHT: &str = r#"{"category":"technical","priority":"high","product":"P02"}"#;
const WRONG_PRODUCT: &str = r#"{"category":"technical","priority":"high","product":"P01"}"#;

/// Tickets 1 to `count`, all labelled `RIGHT`.
fn labelled(count: usize) -> Vec<Value> {
    let label = json!({"category": "technical", "priority": "high", "product": "P02"});
    let ticket =
        |id| json!({"id": id, "text": format!("ticket {id}"), "label": label, "family": (["even", "odd"][id % 2])});
    (1..=count).map(ticket).collect()
}

/// Rows 1, 2, … that all claim to be fine.
fn finished(texts: &[impl AsRef<str>]) -> Vec<Value> {
    let row = |(text, id): (&str, usize)| json!({"id": id, "raw": text, "finish_reason": "stop", "action": "accept"});
    texts.iter().map(AsRef::as_ref).zip(1..).map(row).collect()
}

fn evaluate_in(folder: &Folder, labels: &[Value], results: &[Value], more: &[&str]) -> Result<Run> {
    folder.write_rows("labels.jsonl", labels)?;
    folder.write_rows("results.jsonl", results)?;
    folder.run([&["evaluate", "results.jsonl", "--labels", "labels.jsonl"], more].concat())
}

fn evaluate(labels: &[Value], results: &[Value], more: &[&str]) -> Result<Run> {
    evaluate_in(&Folder::new()?, labels, results, more)
}

fn scores(labels: &[Value], results: &[Value]) -> Result<Value> {
    evaluate(labels, results, &["--task", "tickets", "--json"])?.exits_with(0).json()
}

#[track_caller]
fn assert_includes(got: &Value, want: Value) {
    for (key, value) in want.as_object().expect("an object") {
        assert_eq!(&got[key], value, "{key}");
    }
}

#[track_caller]
fn assert_lines(run: &Run, want: &[&str]) {
    let lines: Vec<_> = run.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in want {
        assert!(lines.iter().any(|got| got == line), "no line {line:?} in:\n{}", run.stdout);
    }
}

/// Exact; a wrong but allowed product; exact but cut off; finished but not JSON.
fn four_kinds_of_answer() -> Vec<Value> {
    let mut results = finished(&[RIGHT, WRONG_PRODUCT, RIGHT, "It is a technical matter."]);
    results[2]["finish_reason"] = json!("length");
    results
}

fn form_and_meaning_are_scored_apart() -> Result<()> {
    let scores = scores(&labelled(4), &four_kinds_of_answer())?;
    let want = json!({
        "json_valid": 0.75, "schema_valid": 0.75, "completed": 0.75, "length": 0.25, "exact": 0.25,
        "fields": {"category": 0.5, "priority": 0.5, "product": 0.25}, "field_accuracy": 8.0 / 12.0,
        "problems": {"truncated": 1, "malformed_json": 1}, "actions": {"accept": 2, "fail": 2},
    });
    assert_includes(&scores, want);
    assert_includes(&scores["families"]["odd"], json!({"labelled": 2, "exact": 0.5, "json_valid": 1.0}));
    let product = json!([
        {"label": "P02", "count": 2},
        {"label": "P02", "answer": "P01", "count": 1},
        {"label": "P02", "answer": "P02", "count": 1},
    ]);
    assert_eq!(scores["confusion"]["product"], product);
    Ok(())
}

fn field_accuracy_counts_fields_in_anything_that_parses() -> Result<()> {
    let example = scores(&labelled(4), &finished(&[RIGHT, RIGHT, WRONG_PRODUCT, "{\"category\":"]))?;
    assert_includes(&example, json!({"field_accuracy": 8.0 / 12.0, "exact": 0.5}));
    let invalid = scores(&labelled(2), &finished(&[&RIGHT.replace("P02", "P09"), "[]"]))?;
    assert_includes(&invalid, json!({"field_accuracy": 2.0 / 6.0, "json_valid": 1.0, "actions": {"retry": 2}}));
    assert_eq!(invalid["fields"]["category"], 0.0);
    Ok(())
}

fn the_tables_show_rates_problems_families_and_confusion() -> Result<()> {
    let lines = [
        "exact 25.0% 1/4 4.6% to 69.9%",
        "truncated fail 1",
        "odd 2 50.0%",
        "product: label ↓ answer → P01 P02 P03 unknown (none)",
        "P02 1 1 0 0 2",
    ];
    assert_lines(&evaluate(&labelled(4), &four_kinds_of_answer(), &[])?.exits_with(0), &lines);
    Ok(())
}

fn chat_completions_are_judged_by_the_same_gate() -> Result<()> {
    let completion = |message, finish| json!({"choices": [{"message": message, "finish_reason": finish}]});
    let call = json!({"content": null, "tool_calls": [{"function": {"name": "triage", "arguments": RIGHT}}]});
    let cases = [
        (completion(json!({"content": RIGHT, "refusal": null}), "stop"), None),
        (completion(json!({"content": [{"type": "text", "text": RIGHT}]}), "stop"), None),
        (completion(call, "tool_calls"), None),
        (json!({"status_code": 200, "body": completion(json!({"content": RIGHT}), "stop")}), None),
        (json!({"error": {"message": "rate limit"}}), Some("error")),
        (json!({"choices": []}), Some("error")),
        (json!(null), Some("error")),
        (json!({"choices": [{"message": {"content": RIGHT}, "finish_reason": null}]}), Some("error")),
        (completion(json!({"content": RIGHT}), "abort"), Some("error")),
        (completion(json!({"content": null, "refusal": "I cannot."}), "stop"), Some("refusal")),
        (completion(json!({"content": RIGHT}), "length"), Some("truncated")),
        (completion(json!({"content": null}), "content_filter"), Some("filtered")),
        (completion(json!({"content": null}), "stop"), Some("empty")),
    ];
    let results: Vec<_> = cases.iter().zip(1..).map(|((reply, _), id)| json!({"id": id, "response": reply})).collect();
    let scores = scores(&labelled(cases.len()), &results)?;
    for (index, (_, problem)) in cases.iter().enumerate() {
        assert_includes(&scores["rows"][index], json!({"problem": problem, "exact": problem.is_none()}));
    }
    assert_eq!(scores["rows"][4]["message"], "rate limit");
    Ok(())
}

fn a_missing_result_fails_and_an_unlabelled_one_is_left_out() -> Result<()> {
    let mut results = finished(&[RIGHT; 3]);
    results[1]["id"] = json!("2");
    results.reverse();
    let want = json!({"labelled": 2, "missing": 1, "unlabelled": 2, "exact": 0.5, "completed": 0.5});
    assert_includes(&scores(&labelled(2), &results)?, want);
    Ok(())
}

fn an_uncertain_answer_is_counted_and_still_credited() -> Result<()> {
    let mut results = finished(&[RIGHT]);
    results[0]["problem"] = json!("uncertain");
    let want = json!({"exact": 1.0, "problems": {"uncertain": 1}, "actions": {"review": 1}});
    assert_includes(&scores(&labelled(1), &results)?, want);
    Ok(())
}

fn rows_that_cannot_be_paired_or_read_are_errors() -> Result<()> {
    let changed = |mut rows: Vec<Value>, key: &str, value| {
        rows[1][key] = value;
        rows
    };
    let (labels, results, task) = (labelled(2), finished(&[RIGHT; 2]), ["--task", "tickets"]);
    let bad_results = [
        (changed(results.clone(), "id", json!(1)), "duplicate id 1"),
        (changed(results.clone(), "text_hash", json!(text_hash("ticket 1"))), "another text"),
        (changed(results.clone(), "finish_reason", json!("done")), "finish_reason"),
        (vec![results[0].clone(), json!({"response": {"choices": [{"finish_reason": "STOP"}]}})], "\"STOP\""),
        (vec![results[0].clone(), labels[1].clone()], "neither \"raw\""),
    ];
    for (results, cause) in bad_results {
        evaluate(&labels, &results, &task)?.fails_saying(&["results.jsonl: line 2", cause]);
    }
    let bad_labels = [
        (changed(labels.clone(), "id", json!(1)), "duplicate id 1"),
        (changed(labels.clone(), "label", json!({"product": "P09"})), "\"P09\""),
        (changed(labels.clone(), "label", json!({"prodcut": "P01"})), "\"prodcut\""),
    ];
    for (labels, cause) in bad_labels {
        evaluate(&labels, &results, &task)?.fails_saying(&["labels.jsonl: line 2", cause]);
    }
    evaluate(&[json!({"text": "hi"})], &results, &task)?.fails_saying(&["no ticket has a label"]);
    assert_eq!(scores(&labels, &changed(results, "text_hash", json!(text_hash("ticket 2"))))?["exact"], 1.0);
    Ok(())
}

fn values_are_compared_with_their_types() -> Result<()> {
    let folder = Folder::new()?;
    let schema = json!({"type": "object", "properties": {"n": {"enum": [1, "1", true, null]}}, "required": ["n"]});
    folder.write("schema.json", schema.to_string())?;
    let labels = [json!(1), json!(1), json!(1), json!(1), json!(null)].map(|n| json!({"label": {"n": n}}));
    let results = finished(&["1", "1.0", "\"1\"", "true", "null"].map(|n| format!("{{\"n\":{n}}}")));
    let scores = evaluate_in(&folder, &labels, &results, &["--schema", "schema.json", "--json"])?.json()?;
    let exact: Vec<_> = (0..5).map(|row| scores["rows"][row]["exact"] == true).collect();
    assert_eq!(exact, [true, false, false, false, true]);
    Ok(())
}

fn blank_labels_are_not_scored() -> Result<()> {
    let labels = [
        json!({"label": {"category": "technical", "priority": null, "product": ""}}),
        json!({"label": {"category": "billing"}}),
        json!({"label": {"category": ""}}),
    ];
    let want = json!({
        "labelled": 2, "unlabelled": 1, "blank_labels": 4, "exact": 0.5, "field_accuracy": 0.5,
        "fields": {"category": 0.5, "priority": null, "product": null},
    });
    assert_includes(&scores(&labels, &finished(&[RIGHT; 3]))?, want);
    Ok(())
}

fn without_a_task_it_says_what_it_assumed() -> Result<()> {
    let built_in = evaluate(&labelled(1), &finished(&[RIGHT.replace("P02", "P09")]), &["--json"])?;
    assert!(built_in.stderr.contains("built-in task"), "{}", built_in.stderr);
    assert_eq!(built_in.json()?["schema_valid"], 0.0);

    let labels = vec![json!({"label": {"queue": "sales"}}); 3];
    let own = evaluate(&labels, &finished(&[r#"{"queue":"sales"}"#, r#"{"queue":"legal"}"#, "{}"]), &["--json"])?;
    assert!(own.stderr.contains("labels' fields (queue)"), "{}", own.stderr);
    assert_includes(&own.json()?, json!({"exact": 1.0 / 3.0, "schema_valid": 2.0 / 3.0}));
    Ok(())
}

fn many_values_get_a_list_of_mistakes_with_no_control_characters() -> Result<()> {
    let answer = |n: usize| json!({"intent": format!("i{}\x1b", n % 150)});
    let labels: Vec<_> = (0..150).chain([149]).map(|n| json!({"label": answer(n), "family": "\x07"})).collect();
    let results: Vec<_> = (0..150).chain([149]).map(|n| answer(n + 1).to_string()).collect();
    let run = evaluate(&labels, &finished(&results), &[])?.exits_with(0);
    assert_lines(&run, &[r"i149\u{1b} i0\u{1b} 2", "and 135 more pairs; --json has them all"]);
    assert!(run.stdout.lines().all(|line| line.chars().count() < 80 && !line.contains(char::is_control)));
    Ok(())
}

fn two_runs_are_compared_ticket_by_ticket() -> Result<()> {
    let folder = Folder::new()?;
    let answers = |right: &[usize]| {
        finished(&(1..=9).map(|id| if right.contains(&id) { RIGHT } else { WRONG_PRODUCT }).collect::<Vec<_>>())
    };
    folder.write_rows("other.jsonl", &answers(&[1, 3, 4, 5, 6, 7, 8]))?;
    let compare = |more| evaluate_in(&folder, &labelled(9), &answers(&[1, 2]), more);
    let report = compare(&["other.jsonl", "--json"])?.json()?;
    let want = json!({"both": 1, "neither": 1, "only_first": [2], "only_second": [3, 4, 5, 6, 7, 8]});
    assert_includes(&report["comparison"]["exact"], want);
    assert_includes(&report["comparison"]["fields"]["category"], json!({"both": 9, "p_value": 1.0}));
    assert_eq!(report["second"]["exact"], 7.0 / 9.0);
    // Of the 128 ways to split 7 tickets, 16 are as uneven as 1 to 6.
    assert_lines(&compare(&["other.jsonl"])?, &["exact 1 1 6 1 0.125", "Exact only in results.jsonl: 2"]);
    Ok(())
}

fn tickets_can_be_left_out_by_their_hash() -> Result<()> {
    let task = Task::load("tickets")?;
    let (seen, unseen) = (&task.examples[0], &task.examples[1]);
    let mut key = AnswerKey::new(&task, &task.examples[..2])?;
    key.leave_out(&BTreeSet::from_iter(seen.text.as_deref().map(text_hash)))?;
    let mut results = Vec::new();
    for ticket in [seen, unseen] {
        let raw = json!(unseen.label).to_string();
        let row = json!({"id": ticket.id, "raw": raw, "finish_reason": "stop", "action": "accept"});
        results.push(SavedResult::of(&serde_json::from_value::<ResultRow>(row)?, ticket.line));
    }
    assert_includes(&json!(key.score(&results)?), json!({"labelled": 1, "left_out": 1, "unlabelled": 0, "exact": 1.0}));
    Ok(())
}

fn intervals_and_p_values_match_references() -> Result<()> {
    // A bound is a proportion from which the observed one lies 1.96 standard errors away.
    for (count, total) in [(81, 263), (1, 29), (15, 148)] {
        let (observed, n) = (count as f64 / total as f64, total as f64);
        let z = Share { count, total }.interval().unwrap().map(|p| (observed - p) / (p * (1.0 - p) / n).sqrt());
        assert!((z[0] - 1.959964).abs() < 1e-6 && (z[1] + 1.959964).abs() < 1e-6, "{count}/{total}: {z:?}");
    }
    assert_eq!(Share { count: 0, total: 20 }.interval().unwrap()[0], 0.0);
    assert_eq!(Share { count: 20, total: 20 }.interval().unwrap()[1], 1.0);
    // Binomial sums in exact integers.
    for (wins, losses, want) in [(0, 0, 1.0), (5, 5, 1.0), (9, 1, 22.0 / 1024.0), (1000, 1100, 0.030720707864)] {
        assert!((mcnemar(wins, losses) - want).abs() < 1e-9, "{wins} to {losses}: {}", mcnemar(wins, losses));
    }
    Ok(())
}
