//! What `classify` does with a head.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use trieage::backend::cuda::kernels_built;

use super::{classify, exact, fit, fitted, number, run, schema, tickets};
use crate::support::binary::{Folder, Run};
use crate::support::cuda::{Event, Settings, on_emulator, read_log};
use crate::support::harness::Skipped;
use crate::support::models::fixture;

tests!(
    a_head_answers_new_tickets_with_probabilities,
    an_answer_is_the_same_bytes_in_any_batch_order_and_thread_count,
    a_low_confidence_goes_to_review_with_its_output,
    signatures_and_quoted_history_do_not_change_an_answer,
    text_that_only_looks_like_a_wrapper_is_kept,
    a_row_counts_the_words_that_were_left_out,
    a_head_brings_its_model_and_is_never_written_over,
    the_examples_of_a_task_are_left_out_of_its_fitted_scores,
    a_bad_ticket_fails_alone,
    a_head_from_one_back_end_works_on_the_other,
    a_ticket_on_cuda_is_one_graph_and_only_scores_come_back,
    without_labels_a_head_answers_but_claims_no_confidence,
    options_that_cannot_work_are_wrong_usage,
);

fn a_head_answers_new_tickets_with_probabilities() -> Result<()> {
    let (folder, rows) = (fitted()?, tickets(100..130));
    let results = classify(&folder, &rows, &[])?.exits_with(0).rows()?;
    let greedy = classify(&folder, &rows, &["--decode", "greedy"])?.exits_with(0).rows()?;
    assert!(exact(&results, &rows) >= 27 && exact(&greedy, &rows) <= 15);
    for result in &results {
        assert_eq!(result["raw"], result["output"].to_string());
        let mut all_right = 1.0;
        for (field, values) in result["probabilities"].as_object().context("probabilities")? {
            let values = values.as_array().context("a list")?;
            let probability = |entry: &Value| number(&entry["probability"]);
            let best = values.iter().max_by(|a, b| probability(a).total_cmp(&probability(b))).context("values")?;
            assert_eq!(best["value"], result["output"][field]);
            assert!((values.iter().map(probability).sum::<f64>() - 1.0).abs() < 1e-9);
            all_right *= probability(best);
        }
        assert!((0.0..=all_right).contains(&number(&result["confidence"])), "{result}");
    }
    Ok(())
}

fn an_answer_is_the_same_bytes_in_any_batch_order_and_thread_count() -> Result<()> {
    // More tickets than there are lines of features, and one that takes several passes.
    let (folder, mut rows) = (fitted()?, tickets(100..180));
    rows.insert(3, json!({"id": "long", "text": "a parcel, 12 bills; ".repeat(70)}));
    let together = classify(&folder, &rows, &["--batch", "500", "--threads", "3"])?.exits_with(0).rows()?;
    rows.reverse();
    let mut alone = classify(&folder, &rows, &["--batch", "1", "--threads", "1"])?.exits_with(0).rows()?;
    alone.reverse();
    assert_eq!(together, alone);
    Ok(())
}

fn a_low_confidence_goes_to_review_with_its_output() -> Result<()> {
    let (folder, mut rows) = (fitted()?, tickets(100..101));
    rows.push(json!({"text": "ЖЖЖ ЖЖЖ ЖЖЖ ЖЖЖ"}));
    let verdicts = |more: &[&str]| -> Result<Vec<Value>> {
        let results = classify(&folder, &rows, more)?.exits_with(0).rows()?;
        assert!(results.iter().all(|result| result["output"].is_object()));
        Ok(results.iter().map(|result| json!([result["action"], result["problem"]])).collect())
    };
    let (accept, review) = (json!(["accept", null]), json!(["review", "uncertain"]));
    assert_eq!(verdicts(&[])?, [accept.clone(), review.clone()]);
    assert_eq!(verdicts(&["--review-below", "0"])?, [accept.clone(), accept]);
    assert_eq!(verdicts(&["--review-below", "1"])?, [review.clone(), review]);
    Ok(())
}

/// Whether each pair of texts gets the same probabilities.
fn read_alike(pairs: &[(String, &str)]) -> Result<Vec<bool>> {
    let rows: Vec<_> = pairs.iter().flat_map(|(one, other)| [json!({"text": one}), json!({"text": other})]).collect();
    let results = classify(&fitted()?, &rows, &[])?.exits_with(0).rows()?;
    Ok(results.chunks(2).map(|pair| pair[0]["probabilities"] == pair[1]["probabilities"]).collect())
}

fn signatures_and_quoted_history_do_not_change_an_answer() -> Result<()> {
    const MESSAGE: &str = "my parcel is lost";
    let old = "invoice billing invoice\n".repeat(500);
    let quoted = format!("On 3 May, Al wrote:\n> {}", old.trim().replace('\n', "\n> "));
    let wrapped = [
        format!("{MESSAGE}\n\nKind regards,\nAl Bo, Billing\n\n{quoted}"),
        format!("{quoted}\n\n{MESSAGE}\n"),
        format!("{MESSAGE}\r\n-- \r\nAl Bo\r\n\r\nThis is confidential, and only for its addressee."),
        format!("{MESSAGE}\nSent from my phone\n\n{quoted}"),
        format!("{MESSAGE}\n-----Original Message-----\n{old}"),
        format!("{MESSAGE}\n\nFrom: Al\nSent: Monday\n{old}"),
    ];
    assert_eq!(read_alike(&wrapped.map(|text| (text, MESSAGE)))?, [true; 6]);
    Ok(())
}

fn text_that_only_looks_like_a_wrapper_is_kept() -> Result<()> {
    let pairs = [
        ("> my parcel is lost", "> my invoice is wrong"),
        ("Thanks,\nmy parcel is lost", "Thanks,\nmy invoice is wrong"),
        ("it is lost\nRegards,\nAl\nP.S. NOW!!!", "it is lost\nRegards,\nAl"),
        ("look at this\n-- Forwarded message --\nFrom: Al\nTo: Bo\nparcel", "look at this"),
        ("please move it\nFrom: Leeds\nto York", "please move it"),
        ("it is lost\nThanks,\nAl\n\nUPDATE it is smoking", "it is lost"),
        ("it is lost\nThanks,\nAl\nNow it is smoking!", "it is lost"),
        ("Please see below.\n\nFrom: Al\nSent: Monday\nparcel", "Please see below."),
        ("Please see below.\n> parcel", "Please see below."),
        ("Hello support team,\nThank you,\nparcel lost", "Hello support team,"),
        ("it is lost\nSent from my old address, and never came", "it is lost"),
    ];
    assert_eq!(read_alike(&pairs.map(|(one, other)| (one.to_owned(), other)))?, [false; 11]);
    Ok(())
}

fn a_row_counts_the_words_that_were_left_out() -> Result<()> {
    let rows = ["my parcel is lost\n\nKind regards,\nAl Bo", "my parcel is lost"].map(|text| json!({"text": text}));
    let results = classify(&fitted()?, &rows, &[])?.exits_with(0).rows()?;
    assert_eq!([results[0].get("unread_words"), results[1].get("unread_words")], [Some(&json!(4)), None]);
    Ok(())
}

fn a_head_brings_its_model_and_is_never_written_over() -> Result<()> {
    let (folder, answer) = (fitted()?, ["classify", "--text", "parcel", "--head", "head", "--device", "cpu", "-o"]);
    assert_eq!(folder.run(answer.into_iter().chain(["-"]))?.exits_with(0).rows()?.len(), 1);
    folder.run(answer.into_iter().chain(["head", "--overwrite"]))?.fails_saying(&["head is the input"]);
    Ok(())
}

fn the_examples_of_a_task_are_left_out_of_its_fitted_scores() -> Result<()> {
    let (folder, schema) = (Folder::new()?, super::schema(&["accounts", "post", "repairs"]));
    folder.write("task.json", json!({"version": 1, "schema": schema, "examples": tickets(0..12)}).to_string())?;
    folder.write_rows("all.jsonl", &tickets(0..20))?;
    for (decode, output, scored) in [("fitted", "a.jsonl", 8), ("fitted", "b.csv", 8), ("greedy", "c.jsonl", 20)] {
        let task = ["--task", "task.json"];
        super::run(&folder, &[&["classify", "all.jsonl", "--decode", decode, "-o", output], &task[..]].concat())?
            .exits_with(0);
        let scores = folder.run(["evaluate", output, "--labels", "all.jsonl", "--json"].into_iter().chain(task))?;
        assert_eq!(scores.exits_with(0).json()?["labelled"], scored, "{output}");
    }
    Ok(())
}

fn a_bad_ticket_fails_alone() -> Result<()> {
    let (folder, mut rows) = (fitted()?, tickets(100..102));
    rows.splice(1..1, [json!({"text": " "}), json!({"text": "zq ".repeat(3000)})]);
    let results = classify(&folder, &rows, &[])?.exits_with(3).rows()?;
    let actions: Vec<_> = results.iter().map(|result| result["action"] == "fail").collect();
    assert_eq!(actions, [false, true, true, false]);
    assert!(results[2]["message"].to_string().contains("too long"));

    let cut = &classify(&folder, &rows[..1], &["--max-tokens", "3"])?.exits_with(3).rows()?[0];
    assert_eq!((&cut["problem"], &cut["output"]), (&json!("truncated"), &Value::Null));
    Ok(())
}

fn a_head_from_one_back_end_works_on_the_other() -> Result<()> {
    kernels_built().context(Skipped("built without nvcc"))?;
    let (folder, rows) = (Folder::new()?, tickets(100..104));
    let mut runs = Vec::new();
    for (fitted_on, used_on) in [("cpu", "cpu"), ("cpu", "cuda"), ("cuda", "cpu")] {
        fit(&folder, &tickets(0..12), &["--device", fitted_on])?.exits_with(0);
        runs.push(classify(&folder, &rows, &["--device", used_on])?.exits_with(0).rows()?);
    }
    for (want, got) in runs[0].iter().cycle().zip(runs[1..].iter().flatten()) {
        assert_eq!(got["output"], want["output"]);
        // Matrix products take bf16 inputs, and the back ends round a few of them apart.
        assert!((number(&got["confidence"]) - number(&want["confidence"])).abs() < 0.02, "{got} against {want}");
    }
    Ok(())
}

fn a_ticket_on_cuda_is_one_graph_and_only_scores_come_back() -> Result<()> {
    kernels_built().context(Skipped("built without nvcc"))?;
    let folder = fitted()?;
    let log = folder.path("log");
    let mut command = folder.command(["classify", "--text", "a parcel", "--head", "head", "--device", "cuda"]);
    command.env("TRIEAGE_MODEL", fixture("tiny-qwen2"));
    Run::of(command.envs(on_emulator(&Settings { log: Some(log.clone()), ..Settings::default() })))?.exits_with(0);

    let events = read_log(&log)?;
    let fetched = events.iter().filter_map(|event| match event {
        Event::Copy { bytes, direction: cuda_emulator::Direction::ToHost } => Some(*bytes),
        _ => None,
    });
    // For each of 2 fields an id and the features' length, and a score for each of 5 values.
    assert_eq!(fetched.collect::<Vec<_>>(), [4 * (2 * 2 + 5)]);
    // One for the instructions, and one for the ticket.
    assert_eq!(events.iter().filter(|event| **event == Event::GraphLaunch).count(), 2);
    Ok(())
}

fn without_labels_a_head_answers_but_claims_no_confidence() -> Result<()> {
    let folder = Folder::new()?;
    folder.write("schema.json", schema(&["accounts", "post", "repairs"]).to_string())?;
    let rows: Vec<_> = tickets(0..30).iter().map(|row| json!({"text": row["text"]})).collect();
    fit(&folder, &rows, &[])?.fails_saying(&["no row has a \"label\"", "--schema"]);
    fit(&folder, &rows[..4], &["--schema", "schema.json"])?.fails_saying(&["none of the 4 rows", "10"]);
    assert!(fit(&folder, &rows, &["--schema", "schema.json"])?.exits_with(0).stdout.contains("accuracy is unknown"));

    // With each value's mean score removed, no value can win everywhere.
    let results = classify(&folder, &rows, &[])?.exits_with(0).rows()?;
    for field in ["team", "urgent"] {
        assert!(results.iter().any(|result| result["output"][field] != results[0]["output"][field]), "{field}");
    }
    assert!(results.iter().all(|result| result["action"] == "accept" && result.get("confidence").is_none()));
    classify(&folder, &rows, &["--review-below", "0.5"])?.fails_saying(&["without labels"]);
    Ok(())
}

fn options_that_cannot_work_are_wrong_usage() -> Result<()> {
    let folder = fitted()?;
    folder.write("schema.json", schema(&["post", "repairs"]).to_string())?;
    let refused = run(&folder, &["classify", "--text", "hi", "--schema", "schema.json", "--decode", "fitted"])?;
    assert!(refused.exits_with(2).stderr.contains("--head"));
    classify(&folder, &tickets(0..1), &["--decode", "greedy", "--review-below", "0.5"])?.exits_with(2);
    classify(&folder, &tickets(0..1), &["--schema", "schema.json"])?.fails_saying(&["another schema or prompt"]);
    Ok(())
}
