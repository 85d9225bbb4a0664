//! Problems that were reported against other servers.

use std::io::Read;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::rig::{CHAT, Server, content, endless_model, essence, saying, with};
use crate::support::models::{fixture, reported_cases};

tests![
    a_broken_pattern_is_refused_and_never_dropped,
    a_reply_does_not_depend_on_its_neighbours,
    a_reply_does_not_depend_on_what_is_cached,
    a_thinking_model_writes_the_object_alone,
    a_client_that_leaves_frees_its_work,
    log_probabilities_are_over_the_allowed_tokens,
];

/// The case's request, and the contents that it accepts.
fn case(id: &str) -> Result<(Value, Vec<String>)> {
    let case = reported_cases()?.into_iter().find(|case| case["id"] == id).context("no such case")?;
    Ok((with(&case["input"]["request"], json!({"model": "any"})), serde_json::from_value(case["accept"].clone())?))
}

fn a_broken_pattern_is_refused_and_never_dropped() -> Result<()> {
    let (request, _) = case("r19")?;
    let server = Server::tiny(&[])?;
    server.refuses(CHAT, &request, "response_format", "pattern")?;
    assert_eq!(server.metric("passes_total")?, 0.0);
    server.chat(&saying("Hi", json!({"max_tokens": 1}))).map(drop)
}

fn a_reply_does_not_depend_on_its_neighbours() -> Result<()> {
    let ((request, accepted), server) = (case("r32")?, Server::tiny(&[])?);
    let alone = essence(server.chat(&request)?);
    assert!(accepted.iter().any(|text| text == content(&alone)));
    for others in [1, 7, 31] {
        let other =
            |index| saying(&"Hello there. ".repeat(index), json!({"grammar": "root ::= [0-9]+ \"!\" [0-9]{3000}"}));
        let in_flight = (0..others).map(|index| server.raw_chat(&other(index))).collect::<Result<Vec<_>>>()?;
        server.wait_for("requests_processing", others as f64)?;
        assert_eq!(essence(server.chat(&request)?), alone, "among {others}");
        drop(in_flight);
        server.wait_for("requests_processing", 0.0)?;
    }
    Ok(())
}

fn a_reply_does_not_depend_on_what_is_cached() -> Result<()> {
    let ((request, accepted), server) = (case("r33")?, Server::tiny(&[])?);
    let first = request["messages"][0]["content"].as_str().context("a text")?;
    let mut shares = Vec::new();
    for text in [first, &first.replace("parcel", "password"), first, "Route this ticket:"] {
        let request = with(&request, saying(text, json!({})));
        let reply = server.chat(&request)?;
        let count = |pointer| reply.pointer(pointer).and_then(Value::as_u64).context("a count");
        shares.push((count("/usage/prompt_tokens_details/cached_tokens")?, count("/usage/prompt_tokens")?));
        assert!(accepted.iter().any(|text| text == content(&reply)));
        assert_eq!(essence(reply), essence(Server::tiny(&[])?.chat(&request)?), "{text}");
    }
    let [(cold, _), (partial, _), (full, all), (shorter, _)] = shares[..] else { unreachable!() };
    assert!(cold == 0 && 0 < shorter && shorter < partial && partial < full && full == all - 1, "{shares:?}");
    Ok(())
}

fn a_thinking_model_writes_the_object_alone() -> Result<()> {
    let ((request, accepted), server) = (case("r37")?, Server::start(&fixture("tiny-qwen3"), &[])?);
    for request in [with(&request, json!({"chat_template_kwargs": null})), request] {
        let reply = server.chat(&request)?;
        assert!(accepted.iter().any(|text| text == content(&reply)), "{reply}");
    }
    Ok(())
}

fn a_client_that_leaves_frees_its_work() -> Result<()> {
    let ((request, _), model) = (case("r39")?, endless_model()?);
    let server = Server::start(model.model(), &[])?;
    // With no limit, only leaving can end it.
    let endless = with(&request, json!({"max_tokens": null}));
    let other = saying("Hi", json!({"max_tokens": 30, "logprobs": true}));
    let undisturbed = essence(server.chat(&other)?);
    for (left, streams) in [(1.0, true), (2.0, false)] {
        let mut leaving = server.raw_chat(&with(&endless, json!({"stream": streams})))?;
        server.wait_for("requests_processing", 1.0)?;
        if streams {
            leaving.read_exact(&mut [0; 1000])?;
        }
        let beside = std::thread::scope(|scope| {
            let client = scope.spawn(|| server.chat(&other));
            drop(leaving);
            client.join().expect("a client does not panic")
        })?;
        assert_eq!(essence(beside), undisturbed);
        server.wait_for("requests_cancelled_total", left)?;
        server.wait_for("requests_processing", 0.0)?;
    }

    let _every_place = (0..64).map(|_| server.raw_chat(&endless)).collect::<Result<Vec<_>>>()?;
    server.wait_for("requests_processing", 64.0)?;
    let queued = server.raw_chat(&endless)?;
    server.wait_for("requests_deferred", 1.0)?;
    drop(queued);
    server.wait_for("requests_deferred", 0.0)?;
    server.wait_for("requests_cancelled_total", 3.0)
}

fn log_probabilities_are_over_the_allowed_tokens() -> Result<()> {
    let ((request, accepted), server) = (case("r40")?, Server::tiny(&[])?);
    let reply = server.chat(&request)?;
    let steps = reply["choices"][0]["logprobs"]["content"].as_array().context("logprobs")?;
    let mut written = String::new();
    for step in steps {
        let top = step["top_logprobs"].as_array().context("top_logprobs")?;
        let total: f64 = top.iter().filter_map(|entry| entry["logprob"].as_f64()).map(f64::exp).sum();
        assert!((total - 1.0).abs() < 1e-5 && top[0]["logprob"] == step["logprob"], "{step}");
        for token in top.iter().filter_map(|entry| entry["token"].as_str()) {
            assert!(accepted.iter().any(|text| text.starts_with(&(written.clone() + token))), "{token} is forbidden");
        }
        written += str::from_utf8(&serde_json::from_value::<Vec<u8>>(step["bytes"].clone())?)?;
    }
    assert_eq!((written.as_str(), &json!(steps.len())), (content(&reply), &reply["usage"]["completion_tokens"]));

    let chunks = server.stream(&request)?;
    let streamed = chunks.iter().filter_map(|chunk| chunk["choices"][0]["logprobs"]["content"].as_array()).flatten();
    assert!(streamed.eq(steps));
    Ok(())
}
