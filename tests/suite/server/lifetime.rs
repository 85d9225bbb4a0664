//! Loading, stopping, and a device that fails.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use anyhow::{Context, Result};
use serde_json::json;
use trieage::backend::cuda::kernels_built;

use super::rig::{CHAT, Server, endless_model, saying, send};
use crate::support::binary::Folder;
use crate::support::cuda::{Settings, on_emulator};
use crate::support::devices::On;
use crate::support::harness::Skipped;

tests![
    a_port_in_use_is_said_before_the_model_loads,
    health_fails_while_the_model_loads,
    sigterm_finishes_what_was_accepted_and_no_text_is_logged,
    health_fails_once_the_device_has,
];

fn a_port_in_use_is_said_before_the_model_loads() -> Result<()> {
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let port = taken.local_addr()?.port().to_string();
    Folder::new()?.run(["serve", "--port", &port, "--model", "./none"])?.fails_saying(&["cannot listen", "--port"]);
    Ok(())
}

fn health_fails_while_the_model_loads() -> Result<()> {
    let (silent_hub, cache) = (TcpListener::bind("127.0.0.1:0")?, Folder::new()?);
    let endpoint = format!("http://{}", silent_hub.local_addr()?);
    let server = Server::listening(On::best_cpu(), "someone/model", &[], |command| {
        command
            .env("HF_ENDPOINT", endpoint)
            .env("HF_HOME", cache.path(""))
            .env_remove("HF_HUB_OFFLINE")
            .env("NO_PROXY", "127.0.0.1")
    })?;
    for request in [server.get("/health"), server.post(CHAT, &saying("Hi", json!({})))] {
        let (status, reply) = send(request)?;
        assert_eq!((status, &reply["error"]["type"]), (503, &json!("unavailable_error")));
    }
    server.terminate()?;
    assert_eq!(server.ended()?.0, Some(0));
    Ok(())
}

fn sigterm_finishes_what_was_accepted_and_no_text_is_logged() -> Result<()> {
    const PRIVATE: &str = "card 4111-1111";
    let model = endless_model()?;
    let mut server = Server::start(model.model(), &[])?;
    server.refuses(CHAT, &saying(PRIVATE, json!({"seed": PRIVATE})), "seed", "invalid")?;
    // While these hold every place, the last request is accepted and cannot have started.
    let places = (0..64).map(|_| server.raw_chat(&saying("Hi", json!({})))).collect::<Result<Vec<_>>>()?;
    server.wait_for("requests_processing", 64.0)?;
    let (mut accepted, _idle) = (server.raw_chat(&saying(PRIVATE, json!({"max_tokens": 7})))?, server.raw("")?);
    server.wait_for("requests_deferred", 1.0)?;

    server.terminate()?;
    server.log_until("Stopping")?;
    assert!(TcpStream::connect(&server.address).is_err(), "it still listens");
    drop(places);
    let mut reply = String::new();
    accepted.read_to_string(&mut reply)?;
    assert!(reply.starts_with("HTTP/1.1 200") && reply.contains(r#""content":"aaaaaaa""#), "{reply}");
    assert_eq!(server.ended()?, (Some(0), String::new()));
    Ok(())
}

fn health_fails_once_the_device_has() -> Result<()> {
    kernels_built().context(Skipped("built without nvcc"))?;
    let (model, lost) = (endless_model()?, on_emulator(&Settings { lost_after: Some(80), ..Settings::default() }));
    let mut server = Server::start_on(On::Cuda, model.model(), &["--context", "256"], |command| command.envs(lost))?;
    assert_eq!(send(server.get("/health"))?.0, 200);
    let chunks = server.stream(&saying("Hi", json!({})))?;
    assert_eq!(chunks[chunks.len() - 1]["error"]["type"], "server_error");
    assert_eq!([send(server.get("/health"))?.0, send(server.post(CHAT, &saying("Hi", json!({}))))?.0], [503; 2]);
    assert!(server.log_until("error: ")?.contains("was lost"));
    Ok(())
}
