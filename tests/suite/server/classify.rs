//! `/v1/classify`, and the routes around it.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::rig::{Server, endless_model, saying, send};
use crate::support::binary::{Folder, Run};
use crate::support::devices::On;
use crate::support::models::fixture;

tests![
    rows_are_those_of_the_command_line,
    a_fitted_ticket_gets_its_turn_beside_an_endless_chat,
    a_schema_that_is_not_finite_is_served,
    an_id_never_loses_digits,
    the_path_spells_the_answer_and_marks_its_forks,
    the_service_routes_answer_as_clients_expect,
];

const CLASSIFY: &str = "/v1/classify";

fn rows_are_those_of_the_command_line() -> Result<()> {
    let (folder, model) = (Folder::new()?, fixture("tiny-qwen2"));
    let mut tickets: Vec<_> = (0..70).map(|index| json!({"text": format!("Parcel {index} is late.")})).collect();
    tickets.extend([json!({"id": "blank", "text": " "}), json!({"id": 7}), json!({"text": "word ".repeat(5000)})]);
    folder.write_rows("tickets.jsonl", &tickets)?;
    let labelled = concat!(env!("CARGO_MANIFEST_DIR"), "/data/tickets/development.jsonl");
    let run = |args: &[&str]| Run::of(&mut On::best_cpu().command(&folder, &model, args));
    run(&["fit", labelled, "--task", "tickets", "-o", "head"])?.exits_with(0);

    let (head, schema) = (folder.path("head").display().to_string(), fixture("schema.json"));
    for task in [&["--head", &head][..], &["--schema", &schema], &["--schema", &schema, "--decode", "exact"]] {
        let rows = run(&[&["classify", "tickets.jsonl"], task].concat())?.exits_with(3).rows()?;
        let server = Server::start(&model, task)?;
        assert_eq!(server.ask(CLASSIFY, &json!({"tickets": tickets}))?, json!({"results": rows}), "{task:?}");
        assert_eq!(server.ask(CLASSIFY, &tickets[0])?.to_string(), rows[0].to_string());
        server.refuses(CLASSIFY, &tickets[70], "text", "empty")?;
        server.refuses(CLASSIFY, &tickets[72], "text", "too long")?;
        server.refuses(CLASSIFY, &json!({"tickets": vec![&tickets[0]; 1001]}), "tickets", "1000")?;
    }
    Ok(())
}

/// A fitted head's pass stops early, so it cannot be shared with a chat's.
fn a_fitted_ticket_gets_its_turn_beside_an_endless_chat() -> Result<()> {
    let model = endless_model()?;
    let server = Server::start(model.model(), &["--task", "tickets"])?;
    let _chat = server.raw_chat(&saying("Hi", json!({})))?;
    server.wait_for("requests_processing", 1.0)?;
    assert!(server.ask(CLASSIFY, &json!({"text": "Late."}))?["probabilities"].is_object());
    assert_eq!(server.metric("requests_processing")?, 1.0);
    Ok(())
}

fn a_schema_that_is_not_finite_is_served() -> Result<()> {
    let (server, ticket) = (Server::tiny(&["--task", "tickets-fr", "--decode", "greedy"])?, json!({"text": "49 €"}));
    let row = server.ask(CLASSIFY, &ticket)?;
    assert_eq!((&row["action"], &server.ask("/v1/explain", &ticket)?["result"]), (&json!("accept"), &row));
    Ok(())
}

fn an_id_never_loses_digits() -> Result<()> {
    let (server, ticket) = (Server::tiny(&["--schema", &fixture("schema.json")])?, json!({"text": "a", "id": 1.2e22}));
    server.refuses(CLASSIFY, &ticket, "id", "quotes")?;
    assert_eq!(server.ask(CLASSIFY, &json!({"tickets": [ticket]}))?["results"][0]["problem"], "error");
    Ok(())
}

fn the_path_spells_the_answer_and_marks_its_forks() -> Result<()> {
    for decode in ["greedy", "fitted"] {
        let (server, ticket) = (Server::tiny(&["--task", "tickets", "--decode", decode])?, json!({"text": "Late."}));
        let explained = server.ask("/v1/explain", &ticket)?;
        let path = explained["path"].as_array().context("a path")?;
        let spelt: String = path.iter().filter_map(|step| step["token"].as_str()).collect();
        assert_eq!(spelt, server.ask(CLASSIFY, &ticket)?["raw"]);
        let forks: Vec<&Vec<Value>> = path.iter().filter_map(|step| step["fork"].as_array()).collect();
        assert!(forks.len() >= 3 && forks.len() < path.len() / 2, "{explained}");
        let total: f64 = forks[0].iter().filter_map(|way| way["probability"].as_f64()).sum();
        assert!((total - f64::from(decode == "greedy")).abs() < 1e-9, "{explained}");
    }
    Ok(())
}

fn the_service_routes_answer_as_clients_expect() -> Result<()> {
    let server = Server::tiny(&[])?;
    for path in ["/health", "/v1/health"] {
        assert_eq!(send(server.get(path))?, (200, json!({"status": "ok"})));
    }
    let (_, models) = send(server.get("/v1/models"))?;
    assert_eq!([&models["data"][0]["id"], &models["models"][0]["name"]], ["tiny-qwen2"; 2]);
    let date = models["models"][0]["release_date"].as_str().context("a date")?;
    assert!(regex::Regex::new(r"^\d{4}-\d\d-\d\d$")?.is_match(date));

    for (request, status, words) in [
        (server.get("/v2/secret"), 404, "no route"),
        (server.get(CLASSIFY), 405, "no GET"),
        (server.post(CLASSIFY, &json!({"text": "Hi"})), 404, "--task"),
    ] {
        let (found, reply) = send(request)?;
        assert!(found == status && reply["error"]["message"].to_string().contains(words), "{found} {reply}");
    }

    let usage = &server.chat(&saying("Hi", json!({"max_tokens": 5})))?["usage"];
    assert_eq!(server.metric("prompt_tokens_total")?, usage["prompt_tokens"]);
    assert_eq!(server.metric("tokens_predicted_total")?, usage["completion_tokens"]);
    assert_eq!(server.metric(r#"requests_total{route="/v1/chat/completions",status="200"}"#)?, 1.0);
    assert_eq!(server.metric(r#"requests_total{route="other",status="404"}"#)?, 1.0);
    Ok(())
}
