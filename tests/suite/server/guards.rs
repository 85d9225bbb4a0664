//! Who is served, and the limits on what a client can take.

use std::io::Read;

use anyhow::Result;
use serde_json::json;

use super::rig::{CHAT, Server, endless_model, saying, send};
use crate::support::binary::{Folder, Run};
use crate::support::devices::On;
use crate::support::models::fixture;

tests![
    an_open_address_needs_a_key,
    a_key_guards_all_but_health_and_the_page,
    a_page_from_elsewhere_cannot_drive_a_server_with_no_key,
    a_body_over_the_limit_is_a_413,
    a_full_queue_is_a_429_until_a_place_is_free,
    slow_clients_time_out,
    compiled_constraints_are_reused_and_bounded,
];

fn an_open_address_needs_a_key() -> Result<()> {
    let folder = Folder::new()?;
    let serve = |host| folder.command(["serve", "--host", host, "--port", "0", "--model", "./none"]);
    Run::of(serve("0.0.0.0").env_remove("TRIEAGE_API_KEY"))?.fails_saying(&["TRIEAGE_API_KEY", "--no-api-key"]);
    Run::of(serve("127.0.0.1").env("TRIEAGE_API_KEY", ""))?.fails_saying(&["TRIEAGE_API_KEY is empty"]);
    // With a key or its waiver it listens, and ends only for want of a model.
    for run in [Run::of(serve("0.0.0.0").env("TRIEAGE_API_KEY", "k"))?, Run::of(serve("0.0.0.0").arg("--no-api-key"))?]
    {
        assert!(run.stderr.starts_with("Listening on http://0.0.0.0:"), "{}", run.stderr);
        run.fails_saying(&["none"]);
    }
    assert!(Server::tiny(&[])?.address.starts_with("127.0.0.1:"));
    Ok(())
}

fn a_key_guards_all_but_health_and_the_page() -> Result<()> {
    let model = fixture("tiny-qwen2");
    let server = Server::start_on(On::best_cpu(), &model, &[], |command| command.env("TRIEAGE_API_KEY", "secret"))?;
    let request = || server.post(CHAT, &saying("Hi", json!({"max_tokens": 1})));
    let others =
        ["/v1/decisions", "/v1/systemone", "/v1/classify", "/v1/explain"].map(|path| server.post(path, &json!({})));
    let wrong = ["secre", "secret2", "SECRET", ""].map(|key| request().bearer_auth(key));
    for refused in [request(), server.get("/metrics"), server.get("/v1/models")].into_iter().chain(others).chain(wrong)
    {
        let (status, reply) = send(refused)?;
        assert_eq!((status, &reply["error"]["type"]), (401, &json!("authentication_error")));
    }
    let behind_a_proxy = request().bearer_auth("secret").header("host", "tickets.example");
    for allowed in [behind_a_proxy, server.get("/health"), server.get("/")] {
        assert_eq!(allowed.send()?.status(), 200);
    }
    Ok(())
}

fn a_page_from_elsewhere_cannot_drive_a_server_with_no_key() -> Result<()> {
    let (closed, waived) = (Server::tiny(&[])?, Server::tiny(&["--no-api-key"])?);
    for (host, origin, statuses) in [
        ("localhost:80", None, [200, 200]),
        ("localhost:80", Some("http://localhost:80"), [200, 200]),
        ("[::1]:80", Some("http://[::1]:80"), [200, 200]),
        ("localhost:80", Some("http://localhost:81"), [403, 403]),
        ("localhost:80", Some("https://other.example"), [403, 403]),
        ("localhost:80", Some("null"), [403, 403]),
        ("other.example:80", Some("http://other.example:80"), [403, 403]),
        ("localhost.example", None, [403, 200]),
    ] {
        for (server, status) in [&closed, &waived].into_iter().zip(statuses) {
            let request = server.post(CHAT, &saying("Hi", json!({"max_tokens": 1}))).header("host", host);
            let response =
                origin.into_iter().fold(request, |request, origin| request.header("origin", origin)).send()?;
            assert_eq!(response.status(), status, "{host} from {origin:?}");
            assert!(!response.headers().contains_key("access-control-allow-origin"));
        }
    }
    Ok(())
}

fn a_body_over_the_limit_is_a_413() -> Result<()> {
    let (server, request) = (Server::tiny(&[])?, saying("Hi", json!({"max_tokens": 1})).to_string());
    for (bytes, status) in [(2 << 20, 200), ((2 << 20) + 1, 413), (12 << 20, 413)] {
        let body = request.clone() + &" ".repeat(bytes - request.len());
        let in_chunks = reqwest::blocking::Body::new(std::io::Cursor::new(body.clone()));
        for body in [body.into(), in_chunks] {
            assert_eq!(send(server.post(CHAT, &json!({})).body(body))?.0, status, "{bytes} bytes");
        }
    }
    let mut status = [0; 12];
    server.raw(&format!("POST {CHAT} HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n"))?.read_exact(&mut status)?;
    assert_eq!(&status, b"HTTP/1.1 413");
    Ok(())
}

fn a_full_queue_is_a_429_until_a_place_is_free() -> Result<()> {
    let model = endless_model()?;
    let server = Server::start(model.model(), &["--queue", "2"])?;
    let (_first, second) = (server.raw_chat(&saying("Hi", json!({})))?, server.raw_chat(&saying("Hi", json!({})))?);
    server.wait_for("requests_processing", 2.0)?;
    let short = saying("Hi", json!({"max_tokens": 1}));
    let refused = server.post(CHAT, &short).send()?;
    assert!(
        refused.status() == 429
            && refused.headers()["retry-after"] == "1"
            && refused.text()?.contains("rate_limit_error")
    );
    assert_eq!(server.get("/health").send()?.status(), 200);
    drop(second);
    server.wait_for("requests_cancelled_total", 1.0)?;
    server.chat(&short).map(drop)
}

fn slow_clients_time_out() -> Result<()> {
    let model = endless_model()?;
    let server = Server::start(model.model(), &["--client-timeout", "1"])?;
    let _never_reads = server.raw_chat(&saying("Hi", json!({"stream": true, "logprobs": true, "top_logprobs": 20})))?;
    let half_a_body = format!("POST {CHAT} HTTP/1.1\r\nContent-Length: 50\r\n\r\n{{");
    let clients = [server.raw("")?, server.raw("POST /v1/cha")?, server.raw(&half_a_body)?];
    for (mut client, start) in clients.into_iter().zip(["", "", "HTTP/1.1 408"]) {
        let mut until_closed = String::new();
        client.read_to_string(&mut until_closed)?;
        assert!(until_closed.starts_with(start), "{until_closed}");
    }
    server.wait_for("requests_cancelled_total", 1.0)
}

fn compiled_constraints_are_reused_and_bounded() -> Result<()> {
    let server = Server::tiny(&[])?;
    let ask = |index: usize| {
        let schema = json!({"type": "object", "properties": {"n": {"enum": [index, "none"]}}, "required": ["n"]});
        server.chat(&saying("Hi", json!({"json_schema": schema})))
    };
    for index in 1..=520 {
        ask(index)?;
        ask(0)?;
    }
    assert_eq!([server.metric("constraints_compiled_total")?, server.metric("constraints_kept")?], [521.0, 512.0]);
    ask(1)?;
    assert_eq!(server.metric("constraints_compiled_total")?, 522.0);
    Ok(())
}
