//! Starts a server on a free port of this machine, and talks to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::support::binary::Folder;
use crate::support::devices::On;
use crate::support::models::{ModelCopy, fixture};
use crate::support::scripted;

pub const CHAT: &str = "/v1/chat/completions";

/// Only so that a broken server fails its test and does not hang it.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Server {
    pub address: String,
    process: Child,
    log: BufReader<ChildStderr>,
    client: Client,
    _folder: Folder,
}

impl Server {
    pub fn tiny(args: &[&str]) -> Result<Self> {
        Self::start(&fixture("tiny-qwen2"), args)
    }

    pub fn start(model: &str, args: &[&str]) -> Result<Self> {
        Self::start_on(On::best_cpu(), model, args, |command| command)
    }

    pub fn start_on(
        device: On,
        model: &str,
        args: &[&str],
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self> {
        let mut server = Self::listening(device, model, args, adjust)?;
        server.log_until("Ready")?;
        Ok(server)
    }

    /// It may still be loading.
    pub fn listening(
        device: On,
        model: &str,
        args: &[&str],
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self> {
        let (folder, mut command) = (Folder::new()?, Command::new(env!("CARGO_BIN_EXE_trieage")));
        let device = if device == On::Cuda { "cuda" } else { "cpu" };
        command.args(["serve", "--port", "0", "--threads", "1", "--device", device, "--model", model]).args(args);
        command.env_remove("TRIEAGE_API_KEY").env("TRIEAGE_CACHE", folder.path(".cache"));
        let mut process = adjust(&mut command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let log = BufReader::new(process.stderr.take().context("it has a pipe")?);
        let client = Client::builder().no_proxy().timeout(PATIENCE).pool_max_idle_per_host(0).build()?;
        let mut server = Self { address: String::new(), process, log, client, _folder: folder };
        server.address = server.log_until("Listening on http://")?.trim().to_owned();
        Ok(server)
    }

    /// The rest of the next line that starts so.
    pub fn log_until(&mut self, start: &str) -> Result<String> {
        let mut seen = String::new();
        loop {
            let from = seen.len();
            ensure!(self.log.read_line(&mut seen)? > 0, "the server ended before {start:?}:\n{seen}");
            if let Some(rest) = seen[from..].strip_prefix(start) {
                return Ok(rest.into());
            }
        }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}{path}", self.address))
    }

    pub fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.client.post(format!("http://{}{path}", self.address)).json(body)
    }

    /// The body of a reply that must be a 200.
    pub fn ask(&self, path: &str, body: &Value) -> Result<Value> {
        let (status, reply) = send(self.post(path, body))?;
        ensure!(status == 200, "{status} {reply} for {body}");
        Ok(reply)
    }

    pub fn chat(&self, body: &Value) -> Result<Value> {
        self.ask(CHAT, body)
    }

    /// The chunks before `[DONE]`.
    pub fn stream(&self, body: &Value) -> Result<Vec<Value>> {
        let response = self.post(CHAT, &with(body, json!({"stream": true}))).send()?.error_for_status()?;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let text = response.text()?;
        let events = text.strip_suffix("data: [DONE]\n\n").context("no [DONE]")?.split_terminator("\n\n");
        events.map(|event| Ok(serde_json::from_str(event.strip_prefix("data: ").context("no data")?)?)).collect()
    }

    /// Asserts a 400 whose `param` and message name the fault.
    pub fn refuses(&self, path: &str, body: &Value, param: &str, words: &str) -> Result<()> {
        let (status, reply) = send(self.post(path, body))?;
        let error = &reply["error"];
        let is_named = error["param"] == param && error["message"].as_str().is_some_and(|text| text.contains(words));
        ensure!(
            status == 400 && error["type"] == "invalid_request_error" && is_named,
            "want a 400 about {param} with {words:?}, got {status} {reply}"
        );
        Ok(())
    }

    /// Sends `text` as it is, and leaves the connection to the caller.
    pub fn raw(&self, text: &str) -> Result<TcpStream> {
        let mut stream = TcpStream::connect(&self.address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(text.as_bytes())?;
        Ok(stream)
    }

    pub fn raw_chat(&self, body: &Value) -> Result<TcpStream> {
        let body = body.to_string();
        self.raw(&format!("POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
    }

    pub fn metric(&self, name: &str) -> Result<f64> {
        let (text, start) = (self.get("/metrics").send()?.text()?, format!("trieage_{name} "));
        Ok(text.lines().find_map(|line| line.strip_prefix(&start)).with_context(|| format!("no {name}"))?.parse()?)
    }

    pub fn wait_for(&self, name: &str, value: f64) -> Result<()> {
        let start = Instant::now();
        while self.metric(name)? != value {
            ensure!(start.elapsed() < PATIENCE, "{name} is {}, and never became {value}", self.metric(name)?);
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub fn terminate(&self) -> Result<()> {
        ensure!(Command::new("sh").args(["-c", &format!("kill -TERM {}", self.process.id())]).status()?.success());
        Ok(())
    }

    /// Waits for its end. Returns its exit status and all that it has printed and no test has read.
    pub fn ended(mut self) -> Result<(Option<i32>, String)> {
        let mut printed = String::new();
        self.log.read_to_string(&mut printed)?;
        self.process.stdout.take().context("it has a pipe")?.read_to_string(&mut printed)?;
        Ok((self.process.wait()?.code(), printed))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

pub fn send(request: RequestBuilder) -> Result<(u16, Value)> {
    let response = request.send()?;
    Ok((response.status().as_u16(), response.json()?))
}

/// `base`, with the fields of `more` added or replaced.
pub fn with(base: &Value, more: Value) -> Value {
    let mut both = base.clone();
    more.as_object().into_iter().flatten().for_each(|(key, value)| both[key] = value.clone());
    both
}

/// A greedy chat request with one message.
pub fn saying(text: &str, more: Value) -> Value {
    with(&json!({"messages": [{"role": "user", "content": text}], "temperature": 0}), more)
}

pub fn schema_format(schema: &Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"name": "ticket", "strict": true, "schema": schema}})
}

pub fn ticket_schema() -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(fixture("schema.json"))?)?)
}

pub fn content(reply: &Value) -> &str {
    reply["choices"][0]["message"]["content"].as_str().unwrap_or_else(|| panic!("no content in {reply}"))
}

/// A reply without what may differ between two that are the same: its id, its time, and how much was cached.
pub fn essence(mut reply: Value) -> Value {
    for pointer in ["/id", "/created", "/usage/prompt_tokens_details", "/usage/input_tokens_details"] {
        reply.pointer_mut(pointer).map(Value::take);
    }
    reply
}

/// Writes `a` for as long as its context lasts, which is longer than any test.
pub fn endless_model() -> Result<ModelCopy> {
    let model = scripted::model(&[(scripted::token("a")?, 9.0)], &[])?;
    model.edit_json("config.json", |config| config["max_position_embeddings"] = json!(200_000))?;
    Ok(model)
}
