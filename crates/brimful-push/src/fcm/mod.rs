//! The client of FCM's HTTP v1 API.

mod account;
mod connections;
mod replies;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use brimful::{Error, ErrorKind, Result};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Client, ClientBuilder, Response, Url};

use self::account::Account;
use self::connections::Connections;
pub use self::replies::retry_after;
pub(crate) use self::replies::{Remedy, Trouble};
use crate::mistake;

const ENDPOINT: &str = "https://fcm.googleapis.com";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a request that FCM is known not to have seen is sent again at once.
const RESENDS: usize = 8;
const MAX_REPLY_BYTES: usize = 64 * 1024;

/// A project in Firebase Cloud Messaging, and the service account that may send for it. Clones share the connections.
#[derive(Clone)]
pub struct Fcm {
    account: Arc<Account>,
    connections: Arc<Connections>,
    pub(crate) timeout: Duration,
}

impl Fcm {
    /// Reads a service account's key, as the Firebase console saves it. Nothing is contacted yet.
    pub fn from_key_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let key = std::fs::read_to_string(path).map_err(|error| {
            mistake(format!("cannot read the service account's key in {}: {error}", path.display()))
        })?;
        Self::from_key(&key)
    }

    /// Like [`from_key_file`](Self::from_key_file), from the file's text.
    pub fn from_key(json: &str) -> Result<Self> {
        let account = Arc::new(Account::parse(json)?);
        let connections = Connections::to(ENDPOINT, &account.project)?.into();
        Ok(Self { account, connections, timeout: Duration::from_secs(15) })
    }

    /// Sends to another server than `https://fcm.googleapis.com`. An `http://` one is spoken to in HTTP/2 without TLS.
    pub fn with_endpoint(self, url: &str) -> Result<Self> {
        Ok(Self { connections: Connections::to(url, &self.account.project)?.into(), ..self })
    }

    /// Sets how long a request may go unanswered. The default is 15 seconds, and FCM asks for at least 10.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(3600)), ..self }
    }

    /// The project's id.
    pub fn project(&self) -> &str {
        &self.account.project
    }

    /// Proves that the account may send, with a message that FCM only validates.
    pub async fn check(&self) -> Result<()> {
        let request = Bytes::from_static(br#"{"validate_only":true,"message":{"topic":"brimful-check"}}"#);
        self.post(request).await.map_err(|trouble| {
            let may_pass = trouble.is_of_fcm() || matches!(trouble.code, "UNREACHABLE" | "QUOTA_EXCEEDED");
            Error::new(if may_pass { ErrorKind::Unavailable } else { ErrorKind::Settings }, format!("FCM: {trouble}"))
        })
    }

    /// `message` is a JSON object with no recipient.
    pub(crate) async fn send(&self, kind: &str, address: &str, message: &[u8]) -> Result<(), Trouble> {
        let (address, fields) = (serde_json::Value::from(address), &message[1..]);
        let head = format!(r#"{{"message":{{"{kind}":{address}{}"#, if fields == b"}" { "" } else { "," });
        self.post([head.as_bytes(), fields, b"}"].concat().into()).await
    }

    async fn post(&self, body: Bytes) -> Result<(), Trouble> {
        let (mut resends, mut has_renewed) = (0, false);
        loop {
            let bearer = self.account.bearer().await?;
            let stream = self.connections.stream()?;
            let request = (stream.client.post(self.connections.url.clone()).timeout(self.timeout))
                .header(AUTHORIZATION, bearer.clone())
                .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
                .header("x-goog-api-format-version", HeaderValue::from_static("2"));
            let mut response = match request.body(body.clone()).send().await {
                Ok(response) => response,
                Err(error) if replies::was_unseen(&error) && resends < RESENDS => {
                    resends += 1;
                    continue;
                }
                Err(error) => return Err(Trouble::of_connection(&error, &self.connections.url)),
            };
            // A stream that is dropped unread is reset, and servers take many resets for an attack.
            let reply = read(&mut response).await;
            if response.status().is_success() {
                return Ok(());
            }
            let trouble = Trouble::of_reply(response.status(), response.headers(), &reply);
            if trouble.code != replies::UNAUTHENTICATED || std::mem::replace(&mut has_renewed, true) {
                return Err(trouble);
            }
            self.account.discard(&bearer);
        }
    }
}

impl fmt::Debug for Fcm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fcm").field("project", &self.project()).finish_non_exhaustive()
    }
}

/// As much of the body as comes. The status has decided already.
async fn read(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn client_for(url: &Url, builder: ClientBuilder) -> Result<Client, Trouble> {
    let builder = (builder.user_agent(concat!("brimful/", env!("CARGO_PKG_VERSION"))))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT);
    let builder = if url.scheme() == "https" { builder } else { builder.no_proxy().tls_certs_only([]) };
    builder
        .build()
        .map_err(|_| Trouble::outage("UNREACHABLE", "cannot set up HTTPS; install the system's CA certificates"))
}
