//! A hub on loopback, with one repository: `test/model`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_128;

use crate::checkpoint::Files;

pub const COMMIT: &str = "0123456789012345678901234567890123456789";

#[derive(Default)]
pub struct State {
    pub files: Files,
    pub commit: String,
    pub token: Option<&'static str>,
    /// Hangs up on every request.
    pub is_down: bool,
    pub ignores_ranges: bool,
    /// Hangs up after this many bytes of a file.
    pub breaks_after: Option<usize>,
    /// Leaves a broken reply open instead.
    pub stalls: bool,
    /// Sends this in place of any file.
    pub substitute: Option<&'static str>,
    pub requests: usize,
    /// Each file asked for, and from which byte.
    pub downloads: Vec<(String, usize)>,
    stalled: Vec<TcpStream>,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn new(files: Files) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state =
            Arc::new(Mutex::new(State { files, commit: COMMIT.into(), ..State::default() }));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                shared.lock().unwrap().serve(&request, stream);
            }
        });
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn serve(&mut self, request: &[String], mut stream: TcpStream) {
        self.requests += 1;
        let Some(first) = request.first().filter(|_| !self.is_down) else { return };
        let header = |name| request.iter().find_map(|line| line.strip_prefix(name));
        let path = first.split([' ', '?']).nth(1).unwrap();
        let is_get = first.starts_with("GET");
        let file = path.strip_prefix(&format!("/test/model/resolve/{}/", self.commit));
        let mut limit = usize::MAX;
        let (status, body) = if self.token.is_some()
            && self.token != header("authorization: Bearer ")
        {
            (401, Vec::new())
        } else if path.starts_with("/api/models/test/model/revision/") {
            (200, json!({ "id": "test/model", "sha": self.commit }).to_string().into())
        } else if path == format!("/api/models/test/model/tree/{}", self.commit) {
            let entries = self.files.iter().map(|(name, bytes)| {
                let id = format!("{:040x}", xxh3_128(bytes));
                json!({ "type": "file", "path": name, "size": bytes.len(), "oid": id })
            });
            (200, serde_json::to_vec(&entries.collect::<Vec<_>>()).unwrap())
        } else if let Some((name, bytes)) = file.and_then(|name| self.files.get_key_value(name)) {
            let range = header("range: bytes=").filter(|_| !self.ignores_ranges);
            let start = range.map_or(0, |range| range.split('-').next().unwrap().parse().unwrap());
            self.downloads.extend(is_get.then(|| (name.clone(), start)));
            limit = self.breaks_after.unwrap_or(limit);
            let body = self.substitute.map_or(&bytes[start..], str::as_bytes);
            (if start > 0 { 206 } else { 200 }, body.to_vec())
        } else {
            (404, Vec::new())
        };
        let length = body.len();
        let head =
            format!("HTTP/1.1 {status} -\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
        let body = &body[..if is_get { length.min(limit) } else { 0 }];
        // The client may have cancelled.
        let _ = stream.write_all(&[head.as_bytes(), body].concat());
        if self.stalls {
            self.stalled.push(stream);
        }
    }
}
