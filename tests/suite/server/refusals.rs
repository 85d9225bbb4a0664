//! A chat request that cannot be honoured is a 400 that names the field, before anything is generated.

use anyhow::Result;
use serde_json::json;

use super::rig::{CHAT, Server, saying, schema_format, send, ticket_schema};
use crate::support::models::smollm2_135m;

tests![
    an_unsupported_option_is_named,
    options_that_change_nothing_are_accepted,
    a_body_must_be_one_strict_object,
    text_that_a_stop_string_cut_off_is_not_called_whole,
    json_that_repeats_a_key_is_not_called_whole,
];

fn an_unsupported_option_is_named() -> Result<()> {
    let server = Server::tiny(&["--context", "200"])?;
    let tool = json!({"type": "function", "function": {"name": "f"}});
    let user = |content| json!({"messages": [{"role": "user", "content": content}]});
    for (fields, param, words) in [
        (json!({"n": 2}), "n", "only as 1"),
        (json!({"presence_penalty": 0.5}), "presence_penalty", "only as 0"),
        (json!({"logit_bias": {"5": 1}}), "logit_bias", "only as {}"),
        (json!({"reasoning_effort": "high"}), "reasoning_effort", "none"),
        (json!({"chat_template_kwargs": {"enable_thinking": true}}), "chat_template_kwargs.enable_thinking", "false"),
        (json!({"guided_json": {}}), "guided_json", "not supported"),
        (json!({"temperature": 2.5}), "temperature", "from 0 to 2"),
        (json!({"top_p": "1"}), "top_p", "invalid type"),
        (json!({"max_tokens": 0}), "max_tokens", "from 1"),
        (json!({"seed": 1.5}), "seed", "integer"),
        (json!({"top_logprobs": 2}), "top_logprobs", "logprobs"),
        (json!({"logprobs": true, "top_logprobs": 21}), "top_logprobs", "to 20"),
        (json!({"stop": ["a", "b", "c", "d", "e"]}), "stop", "to 4"),
        (json!({"stop": ""}), "stop", "from 1"),
        (json!({"messages": null}), "messages", "missing"),
        (json!({"messages": []}), "messages", "from 1"),
        (json!({"messages": [{"role": "robot", "content": "Hi"}]}), "messages[0].role", "robot"),
        (user(json!(null)), "messages[0].content", "missing"),
        (
            user(json!([{"type": "image_url", "image_url": {"url": "data:,"}}])),
            "messages[0].content[0].type",
            "image_url",
        ),
        (user(json!("word ".repeat(300))), "messages", "context holds 200"),
        (json!({"response_format": {"type": "yaml"}}), "response_format.type", "yaml"),
        (json!({"response_format": {"type": "json_schema"}}), "response_format.json_schema", "missing"),
        (
            json!({"response_format": schema_format(&json!({"type": "string", "not": {"const": "a"}}))}),
            "response_format",
            "not",
        ),
        (json!({"json_schema": ticket_schema()?, "grammar": "root ::= \"a\""}), "grammar", "second constraint"),
        (json!({"grammar": "root ::= nowhere"}), "grammar", "nowhere"),
        (json!({"structured_outputs": {"regex": "a", "choice": ["a"]}}), "structured_outputs", "one of"),
        (json!({"structured_outputs": {"structural_tag": "a"}}), "structured_outputs.structural_tag", "not supported"),
        (
            json!({"tools": [{"type": "function", "function": {"name": "f", "paramters": {}}}], "tool_choice": "required"}),
            "tools[0].function.paramters",
            "not supported",
        ),
        (json!({"tools": [tool]}), "tool_choice", "auto"),
        (
            json!({"tools": [tool], "tool_choice": {"type": "function", "function": {"name": "g"}}}),
            "tool_choice",
            "\"g\"",
        ),
        (json!({"tools": [{"type": "function", "function": {"name": "a b"}}]}), "tools[0].function.name", "letters"),
    ] {
        for streams in [false, true] {
            let mut request = saying("Hi", fields.clone());
            request["stream"] = streams.into();
            server.refuses(CHAT, &request, param, words)?;
        }
    }
    assert_eq!(server.metric("passes_total")?, 0.0);
    Ok(())
}

fn options_that_change_nothing_are_accepted() -> Result<()> {
    let options = json!({
        "model": "gpt-any", "max_tokens": 2, "n": 1, "frequency_penalty": 0.0, "logit_bias": {}, "user": "u", "store": false,
        "metadata": {"a": "b"}, "prompt_cache_key": "k", "parallel_tool_calls": false, "reasoning_effort": "none",
        "tools": null, "stop": null, "verbosity": "low", "stream_options": {"include_obfuscation": false},
    });
    let server = Server::tiny(&[])?;
    let (status, reply) = send(server.post(CHAT, &saying("Hi", options)).bearer_auth("unasked"))?;
    assert_eq!((status, &reply["model"], &reply["object"]), (200, &json!("tiny-qwen2"), &json!("chat.completion")));
    Ok(())
}

fn a_body_must_be_one_strict_object() -> Result<()> {
    let server = Server::tiny(&[])?;
    let deep = "[".repeat(100_000).into_bytes();
    for body in [&b""[..], b"[]", b"{\"messages\":", b"{\"n\":1,\"n\":1}", b"{\"a\":\"\xff\"}", b"{\"a\":NaN}", &deep] {
        let (status, reply) = send(server.post(CHAT, &json!({})).body(body.to_vec()))?;
        assert!(
            status == 400 && reply["error"]["message"].as_str().is_some_and(|text| text.starts_with("the body is not"))
        );
    }
    Ok(())
}

fn text_that_a_stop_string_cut_off_is_not_called_whole() -> Result<()> {
    let options = json!({"structured_outputs": {"choice": ["billing issue"]}, "stop": " ", "max_tokens": -1});
    assert_eq!(Server::tiny(&[])?.chat(&saying("Hi", options))?["choices"][0]["finish_reason"], "length");
    Ok(())
}

fn json_that_repeats_a_key_is_not_called_whole() -> Result<()> {
    let options = json!({"response_format": {"type": "json_object"}});
    let request = saying(r#"Reply with exactly this JSON: {"tag":"a","tag":"b"}"#, options);
    let (status, reply) = send(Server::start(smollm2_135m()?, &[])?.post(CHAT, &request))?;
    assert!(status == 400 && reply["error"]["message"].to_string().contains("not strict"), "{status} {reply}");
    Ok(())
}
