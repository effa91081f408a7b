//! One route's settings.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use brimful::{Batching, Retry};
use hyper::Uri;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::queue::{MAX_COUNT, resolve_retry};
use super::value::{self, LineError, Text, ValueReader, error_at};
use super::{LimitSettings, ResolveContext, file};
use crate::targets::SigningKey;
use crate::text::Rate;

const DEFAULT_BATCH_SIZE: usize = 500;
const DEFAULT_BATCH_WAIT: Duration = Duration::from_millis(200);
/// A request can hold 24,576 headers, and the rest of those are left for Brimful's own and the message's.
const MAX_HEADERS: usize = 24_000;
/// Many servers refuse a request with more headers.
const USUAL_MAX_HEADERS: usize = 100;
/// How much of a name an error quotes.
const MAX_LABEL_BYTES: usize = 120;

#[derive(Clone)]
pub struct Route {
    pub line: u64,
    /// `None` if it pushes, goes to workers, or only acknowledges.
    pub target: Option<Target>,
    pub pushes: bool,
    pub goes_to_workers: bool,
    pub batch: Option<Batching>,
    /// This and `retry` replace the queue's.
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub concurrency: Option<usize>,
    pub rate_limit: Option<Rate>,
    pub limits: LimitSettings,
}

#[derive(Clone)]
pub enum Target {
    Http(Box<HttpRoute>),
    Exec(ExecRoute),
}

#[derive(Clone)]
pub struct HttpRoute {
    /// The URL without its user and password, which are in `headers`.
    pub url: Uri,
    pub secret: Option<SigningKey>,
    pub headers: HeaderMap,
}

#[derive(Clone)]
pub struct ExecRoute {
    pub program: PathBuf,
    /// The program as errors name it.
    pub label: String,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
}

impl Route {
    pub(super) fn resolve(
        message_type: &Text,
        file: file::Route,
        queue_retry: &Retry,
        context: &ResolveContext<'_>,
    ) -> Result<Self, LineError> {
        let values = &context.values;
        let invalid = |problem: &str| {
            error_at(message_type, format!("route {:?} {problem}", crate::redact::name(&message_type.value)))
        };
        let ignores = values.optional("ignore", &file.ignore, value::boolean)? == Some(true);
        let target = Target::resolve(&file, context, &invalid)?;
        let pushes = values.optional("push", &file.push, value::boolean)? == Some(true);
        let goes_to_workers = values.optional("worker", &file.worker, value::boolean)? == Some(true);
        let targets = [file.http.is_some(), file.exec.is_some(), goes_to_workers, pushes, ignores];
        if targets.into_iter().filter(|is_set| *is_set).count() != 1 {
            return Err(invalid(
                "needs exactly one of `http: URL`, `exec: [program]`, `worker: true`, `push: true` and `ignore: true`",
            ));
        }
        if pushes && file.batch.is_some() {
            return Err(invalid("stores each notification by itself; remove `batch`"));
        }
        let batch = file.batch.map(|batch| {
            let size = values.optional("size", &batch.size, value::number(1..=MAX_COUNT))?;
            let wait = values.optional("wait", &batch.wait, crate::text::duration)?;
            let per_key = values.optional("per_key", &batch.per_key, value::number(1..=MAX_COUNT))?;
            let batching = Batching::new(size.unwrap_or(DEFAULT_BATCH_SIZE), wait.unwrap_or(DEFAULT_BATCH_WAIT));
            Ok(per_key.into_iter().fold(batching, Batching::per_key))
        });
        Ok(Self {
            line: value::line_of(message_type),
            target,
            pushes,
            goes_to_workers,
            batch: batch.transpose()?,
            timeout: values.optional("timeout", &file.timeout, value::positive_duration)?,
            retry: file.retry.map(|retry| resolve_retry(queue_retry.clone(), &retry, values)).transpose()?,
            concurrency: values.optional("concurrency", &file.concurrency, value::number(1..=MAX_COUNT))?,
            rate_limit: values.optional("rate_limit", &file.rate_limit, crate::text::rate)?,
            limits: LimitSettings::resolve(file.limits.as_ref(), values)?,
        })
    }
}

impl Target {
    /// `None` unless exactly one of `http` and `exec` is given. `invalid` makes an error that names the route or `once`.
    pub(super) fn resolve(
        file: &file::Route,
        context: &ResolveContext<'_>,
        invalid: &dyn Fn(&str) -> LineError,
    ) -> Result<Option<Self>, LineError> {
        let values = &context.values;
        if file.http.is_none() && (file.secret.as_ref().is_some_and(|it| !it.is_blank) || file.headers.is_some()) {
            return Err(invalid("has `secret` or `headers`, which only an `http` route or creator takes"));
        }
        Ok(match (&file.http, &file.exec) {
            (Some(url), None) => {
                let (url, login) = values.read("http", url, http_url)?;
                let secret = values.optional("secret", &file.secret, SigningKey::parse)?;
                let mut headers = headers(file.headers.as_ref().map_or(&[], |entries| &entries.0), values)?;
                if let Some(login) = login {
                    headers.entry(AUTHORIZATION).or_insert(login);
                }
                Some(Self::Http(Box::new(HttpRoute { url, secret, headers })))
            }
            (None, Some(written)) => {
                let words =
                    written.iter().map(|word| values.read("exec", word, value::any)).collect::<Result<Vec<_>, _>>()?;
                let (program, arguments) = (words.split_first())
                    .filter(|(program, _)| !program.is_empty())
                    .ok_or_else(|| invalid("names no program; write `exec: [program, argument]`"))?;
                // A bare name is looked up in PATH.
                let program = if program.contains('/') { context.folder.join(program) } else { program.into() };
                Some(Self::Exec(ExecRoute {
                    program,
                    // As written, since a variable's value may be a secret.
                    label: label(&written[0].value),
                    arguments: arguments.to_vec(),
                    folder: context.folder.to_owned(),
                }))
            }
            _ => None,
        })
    }
}

/// The start of a program's or a header's name, for an error. It ends where a name would, since a command line or a URL
/// that was written in its place may hold a secret.
pub fn label(text: &str) -> String {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"/._-+~${}".contains(c)).unwrap_or(text.len());
    let start = &text[..text.floor_char_boundary(end.min(MAX_LABEL_BYTES))];
    if start == text { start.to_owned() } else { format!("{start}…") }
}

/// Splits a URL into the address to call, and an `Authorization` header for its user and password.
fn http_url(text: &str) -> Result<(Uri, Option<HeaderValue>), String> {
    let invalid = || "write a whole URL, as in http://127.0.0.1:8080/orders".to_owned();
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(invalid)?;
    let uri = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let basic = format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>()));
    let mut basic = HeaderValue::try_from(basic).map_err(|_| invalid())?;
    basic.set_sensitive(true);
    Ok((uri.parse().map_err(|_| invalid())?, (login != ":").then_some(basic)))
}

fn headers(entries: &[(Text, Text)], values: &ValueReader<'_>) -> Result<HeaderMap, LineError> {
    if let Some((name, _)) = entries.get(MAX_HEADERS) {
        let problem = format!("`headers` has {} entries, and the limit is {MAX_HEADERS}; remove some", entries.len());
        return Err(error_at(name, problem));
    }
    if let Some((name, _)) = entries.get(USUAL_MAX_HEADERS) {
        values.warn(name, format!("`headers` has over {USUAL_MAX_HEADERS} entries, which many servers refuse"));
    }
    let header = |(name, value): &(Text, Text)| {
        let parsed = HeaderName::try_from(&name.value)
            .map_err(|_| error_at(name, "a header's name may have only letters, digits and such marks as - and _"))?;
        if matches!(parsed.as_str(), "content-length" | "transfer-encoding") {
            return Err(error_at(name, format!("`{parsed}` follows from the body; remove it")));
        }
        let no_breaks = |_| "a header's value cannot hold a line break or another control character".to_owned();
        let mut value = values.read(&label(&name.value), value, |text| {
            HeaderValue::from_bytes(text.trim().as_bytes()).map_err(no_breaks)
        })?;
        value.set_sensitive(true);
        Ok((parsed, value))
    };
    entries.iter().map(header).collect()
}
