use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder};
use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::{Output, in_time, send_signal};

/// A running `brimful serve`.
pub struct Server {
    pub url: String,
    child: Child,
    log: watch::Receiver<String>,
    client: Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.unwrap()
    }

    pub async fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = in_time("a reply", request.send()).await?;
        Ok(Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await?,
        })
    }

    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:#?}");
        self.text.parse().unwrap()
    }

    #[track_caller]
    pub fn is_problem(&self, status: u16, expected_text: &str) {
        assert!(self.json(status)["detail"].as_str().unwrap().contains(expected_text), "{self:#?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
    }
}

impl Server {
    pub async fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (writer, log) = watch::channel(String::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                writer.send_modify(|log| log.extend([&line, "\n"]));
            }
        });
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut server = Self { url: String::new(), child, log, client };
        server.url = server.logs("listening on ").await;
        server
    }

    /// Waits for `words` in the log, and gives the rest of that line.
    pub async fn logs(&mut self, words: &str) -> String {
        let found = in_time(words, self.log.wait_for(|log| log.contains(words))).await.is_ok();
        let log = self.log.borrow();
        assert!(found, "the server ended without logging {words:?}:\n{}", *log);
        log.split_once(words).unwrap().1.lines().next().unwrap().to_owned()
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        self.log.borrow().clone()
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    /// The JSON of a `GET` that must succeed.
    pub async fn read(&self, path: &str) -> Value {
        Reply::to(self.get(path)).await.json(200)
    }

    pub fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url)).body(body)
    }

    pub fn delete(&self, path: &str) -> RequestBuilder {
        self.client.delete(format!("{}{path}", self.url))
    }

    /// The most memory that the process has had so far, in MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap())).unwrap();
        let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<u64>().unwrap() / 1024
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(&self.child, signal);
    }

    pub async fn ended(mut self) -> Output {
        let output = in_time("the server's exit", self.child.wait_with_output()).await.unwrap();
        let _ = in_time("the log's end", self.log.wait_for(|_| false)).await;
        let stderr = self.log.borrow().clone();
        Output { status: output.status.code(), stdout: String::from_utf8(output.stdout).unwrap(), stderr }
    }

    pub async fn stop(self) -> Output {
        self.signal(Signal::TERM);
        self.ended().await
    }
}
