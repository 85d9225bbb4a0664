//! A small Hugging Face hub on loopback, which serves one folder as a model and can be told to misbehave.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha1::Sha1;
use sha2::{Digest, Sha256};

pub const NAME: &str = "acme/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Every request gets this status.
    Refuses(u16),
    /// Every connection is closed unanswered.
    Gone,
    /// The connection closes in the middle of this file.
    CutsOff(&'static str),
    /// Half of this file comes, and then nothing.
    Stalls(&'static str),
    /// Half of this file comes as a complete response.
    Shortens(&'static str),
    /// One bit of this file is wrong.
    Corrupts(&'static str),
}

pub struct MockHub {
    pub endpoint: String,
    files: BTreeMap<String, Vec<u8>>,
    fault: Mutex<Option<Fault>>,
    requests: Mutex<Vec<String>>,
}

impl MockHub {
    pub fn serve(folder: &str) -> Result<Arc<Self>> {
        let mut files = BTreeMap::new();
        let mut paths = vec![PathBuf::from(folder)];
        while let Some(path) = paths.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => paths.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => drop(files.insert(path.strip_prefix(folder)?.display().to_string(), fs::read(&path)?)),
            }
        }
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let endpoint = format!("http://{}", listener.local_addr()?);
        let hub = Arc::new(Self { endpoint, files, fault: Mutex::default(), requests: Mutex::default() });
        let server = hub.clone();
        // A client may hang up at any point, so a failed answer is no error.
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(server.answer(&stream))));
        Ok(hub)
    }

    pub fn set_fault(&self, fault: Option<Fault>) {
        *self.fault.lock().unwrap() = fault;
    }

    /// The method and path of each request since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    fn answer(&self, mut stream: &TcpStream) -> Result<()> {
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        let request: Vec<String> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let (request, _version) = request.first().and_then(|line| line.rsplit_once(' ')).context("no request")?;
        let (method, path) = request.split_once(' ').context("no path")?;
        self.requests.lock().unwrap().push(request.to_owned());

        let fault = *self.fault.lock().unwrap();
        let (status, headers, mut body) = match fault {
            Some(Fault::Gone) => return Ok(()),
            Some(Fault::Refuses(status)) => (status, String::new(), Vec::new()),
            _ => self.route(path).unwrap_or((404, String::new(), Vec::new())),
        };
        let mut length = body.len();
        let is_sending = |file: &str| method == "GET" && status == 200 && path.ends_with(&format!("/{file}"));
        match fault {
            Some(Fault::CutsOff(file) | Fault::Stalls(file)) if is_sending(file) => body.truncate(length / 2),
            Some(Fault::Shortens(file)) if is_sending(file) => length /= 2,
            Some(Fault::Corrupts(file)) if is_sending(file) => body[length / 2] ^= 1,
            _ => {}
        }
        write!(stream, "HTTP/1.1 {status} \r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n")?;
        if method == "GET" {
            stream.write_all(&body[..length.min(body.len())])?;
        }
        if matches!(fault, Some(Fault::Stalls(file)) if is_sending(file)) {
            lines.for_each(drop);
        }
        Ok(())
    }

    /// Status, headers and body. As on the real hub, large files are behind a redirect, and only it gives their hash.
    fn route(&self, path: &str) -> Option<(u16, String, Vec<u8>)> {
        let json = |value: Value| Some((200, String::new(), value.to_string().into_bytes()));
        let path = path.split('?').next()?.replace(NAME, "NAME").replace(COMMIT, "COMMIT");
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["api", "models", "NAME", "revision", "main" | "v1" | "COMMIT"] => json(json!({"id": NAME, "sha": COMMIT})),
            ["api", "models", "NAME", "tree", "COMMIT"] => json(self.files.iter().map(tree_entry).collect()),
            ["NAME", "resolve", "COMMIT", ref file @ ..] => {
                let file = &file.join("/");
                let (content, commit) = (self.files.get(file)?, format!("X-Repo-Commit: {COMMIT}\r\n"));
                if !is_large(file) {
                    return Some((200, format!("{commit}ETag: \"{}\"\r\n", git_hash(content)), content.clone()));
                }
                let link = format!("X-Linked-ETag: \"{}\"\r\nX-Linked-Size: {}\r\n", sha256(content), content.len());
                Some((302, format!("{commit}{link}Location: {}/storage/{file}\r\n", self.endpoint), Vec::new()))
            }
            ["storage", ref file @ ..] => {
                Some((200, "ETag: \"unrelated\"\r\n".to_owned(), self.files.get(&file.join("/"))?.clone()))
            }
            _ => None,
        }
    }
}

fn tree_entry((file, content): (&String, &Vec<u8>)) -> Value {
    let lfs = is_large(file).then(|| json!({"oid": sha256(content), "size": content.len(), "pointerSize": 134}));
    json!({"type": "file", "path": file, "size": content.len(), "oid": git_hash(content), "lfs": lfs})
}

fn is_large(file: &str) -> bool {
    file.ends_with(".safetensors") || file.ends_with(".gguf")
}

fn git_hash(content: &[u8]) -> String {
    hex::encode(Sha1::digest([format!("blob {}\0", content.len()).as_bytes(), content].concat()))
}

pub fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}
