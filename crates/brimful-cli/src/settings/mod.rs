//! Reads `brimful.yml`. [`yaml`] parses it into the keys of [`mod@file`], [`value`] parses single values, and most
//! other modules check one section each.

mod credentials;
mod file;
mod limits;
mod once;
mod overlaps;
mod push;
mod queue;
mod reread;
mod route;
mod schedule;
mod schema;
mod tokens;
mod value;
mod yaml;

use std::borrow::Cow;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

pub use self::limits::LimitSettings;
pub use self::once::OnceSettings;
pub use self::push::PushSettings;
pub use self::queue::QueueSettings;
pub use self::route::{ExecRoute, HttpRoute, Route, Target, label};
pub use self::schedule::ScheduleSettings;
pub use self::schema::json_schema;
pub use self::tokens::{Scope, TokenSettings};
use self::value::{LineError, Text, ValueReader};
use crate::error::UsageError;

pub const DEFAULT_PATH: &str = "brimful.yml";
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;
const DEFAULT_PORT: u16 = 7700;
/// Below the 30 s that Kubernetes allows between SIGTERM and SIGKILL.
const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

// These types have no `Debug`, which keeps their secrets out of logs.
pub struct Settings {
    /// `None` if there is no file.
    pub path: Option<PathBuf>,
    pub broker: Located<String>,
    pub store: Option<Located<String>>,
    pub shutdown_timeout: Duration,
    pub listen: SocketAddr,
    pub probe_listen: Option<SocketAddr>,
    pub token: Option<String>,
    pub tokens: Vec<TokenSettings>,
    pub queues: IndexMap<String, QueueSettings>,
    pub schedules: IndexMap<String, ScheduleSettings>,
    pub once: IndexMap<String, OnceSettings>,
    pub push: Option<PushSettings>,
    /// The file as it was written, which a reload compares.
    written: file::File,
    warnings: Vec<LineError>,
}

/// A value with its line in the file, for errors that are found later, such as a URL that does not connect.
#[derive(Clone)]
pub struct Located<T> {
    pub value: T,
    pub line: Option<u64>,
}

/// What is needed to resolve a file's values: its folder, and the environment's variables.
struct ResolveContext<'a> {
    /// Where relative paths start.
    folder: &'a Path,
    values: ValueReader<'a>,
}

impl Settings {
    /// Reads the named file, or else `brimful.yml` if there is one.
    pub fn load(named: Option<&Path>) -> Result<Self, UsageError> {
        let path = named.or_else(|| Some(Path::new(DEFAULT_PATH)).filter(|path| path.exists()));
        let text = path.map_or(Ok(String::new()), read_text).map_err(|error| unreadable(path, &error))?;
        Self::from_file(yaml::parse(&text).map_err(|error| error.in_file(path))?, path)
    }

    fn from_file(file: file::File, path: Option<&Path>) -> Result<Self, UsageError> {
        let absolute = std::path::absolute(or_default(path)).map_err(|error| unreadable(path, &error))?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let settings = Self::resolve(file, folder, &|name| std::env::var(name).ok());
        Ok(Self { path: path.map(Path::to_owned), ..settings.map_err(|error| error.in_file(path))? })
    }

    fn resolve(
        file: file::File,
        folder: &Path,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, LineError> {
        let written = file.clone();
        let context = ResolveContext { folder, values: ValueReader { environment, warnings: Default::default() } };
        let values = &context.values;
        let default_broker = || Located { value: resolve_paths("sqlite://brimful.db", folder), line: None };
        let broker = context.broker(&file.broker)?.unwrap_or_else(default_broker);

        let server = file.server.unwrap_or_default();
        let token = values.optional("token", &server.token, value::token)?;
        let names: Vec<_> =
            file.queues.iter().flat_map(|queues| &queues.0).map(|(name, _)| name.value.as_str()).collect();
        let tokens = server.tokens.iter().flatten().map(|entry| TokenSettings::resolve(entry, &names, values));
        let tokens: Vec<_> = tokens.collect::<Result<_, _>>()?;
        if let (Some(empty), Some(""), []) = (&server.token, token.as_deref(), tokens.as_slice()) {
            values.warn(empty, "`token` is empty, so the API asks for none");
        }
        let token = token.filter(|token| !token.is_empty());
        let listen = values.optional("listen", &server.listen, |text| match value::address(text)? {
            open if !open.ip().is_loopback() && token.is_none() && tokens.is_empty() => {
                Err("other machines could reach this address; set `token` too, or listen on 127.0.0.1".to_owned())
            }
            address => Ok(address),
        })?;

        let mut queues = IndexMap::<String, QueueSettings>::new();
        for (name, queue) in file.queues.unwrap_or_default().0 {
            let settings = QueueSettings::resolve(&name, queue.unwrap_or_default(), &broker, &context)?;
            if let Some((_, route)) = settings.routes.iter().find(|(_, route)| route.pushes && file.push.is_none()) {
                let problem = "`push: true` needs a `push` section, with the `credentials`".to_owned();
                return Err(LineError { line: route.line, problem });
            }
            queues.insert(name.value, settings);
        }
        let mut schedules = IndexMap::new();
        for (name, schedule) in file.schedules.unwrap_or_default().0 {
            let settings = ScheduleSettings::resolve(&name, schedule.unwrap_or_default(), values)?;
            if !queues.contains_key(&settings.queue) {
                let nearest = crate::text::nearest(&settings.queue, queues.keys().map(String::as_str));
                let hint = nearest.map(|nearest| format!(" (did you mean {nearest:?}?)")).unwrap_or_default();
                values.warn(
                    &name,
                    format!("this schedule's queue is not under `queues`{hint}, so it is on the default broker"),
                );
            }
            schedules.insert(name.value, settings);
        }
        let once = file.once.unwrap_or_default().0.into_iter().map(|(name, once)| {
            OnceSettings::resolve(&name, once.unwrap_or_default(), &context).map(|once| (name.value, once))
        });
        Ok(Self {
            path: None,
            broker,
            store: context.url("store", &file.store)?,
            shutdown_timeout: values
                .optional("shutdown_timeout", &file.shutdown_timeout, crate::text::duration)?
                .unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT),
            listen: listen.unwrap_or(([127, 0, 0, 1], DEFAULT_PORT).into()),
            probe_listen: values.optional("probe_listen", &server.probe_listen, value::address)?,
            push: file.push.map(|push| PushSettings::resolve(push, &context)).transpose()?,
            token,
            tokens,
            queues,
            schedules,
            once: once.collect::<Result<_, _>>()?,
            written,
            warnings: values.warnings.take(),
        })
    }

    /// What is doubtful in the file, each with its line.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().map(|warning| format!("{}: {}", self.location(warning.line), warning.problem))
    }

    /// A queue's settings, or the defaults if the file does not name it.
    pub fn queue(&self, name: &str) -> Cow<'_, QueueSettings> {
        self.queues.get(name).map_or_else(|| Cow::Owned(QueueSettings::defaults(name, &self.broker)), Cow::Borrowed)
    }

    /// The URL of `store`, or else of the default broker.
    pub fn store_url(&self) -> &Located<String> {
        self.store.as_ref().unwrap_or(&self.broker)
    }

    /// False if every queue and the store are elsewhere, so that no stray `brimful.db` is made.
    pub fn uses_default_broker(&self) -> bool {
        self.broker.line.is_some()
            || if self.once.is_empty() && self.push.is_none() { self.queues.is_empty() } else { self.store.is_none() }
            || self.schedules.values().any(|schedule| !self.queues.contains_key(&schedule.queue))
            || self.queues.values().any(|queue| queue.broker.value == self.broker.value)
    }

    /// Every route's and every `once`'s URL or program, with its line.
    pub fn targets(&self) -> impl Iterator<Item = (u64, &Target)> {
        let routes = self.queues.values().flat_map(|queue| &queue.routes);
        let of_routes = routes.filter_map(|(_, route)| Some((route.line, route.target.as_ref()?)));
        of_routes.chain(self.once.values().map(|once| (once.line, &once.creator)))
    }

    /// "FILE, line N", for the start of an error.
    pub fn location(&self, line: u64) -> String {
        location(self.path.as_deref(), line)
    }
}

impl LineError {
    fn in_file(self, path: Option<&Path>) -> UsageError {
        UsageError(format!("{}: {}", location(path, self.line), self.problem))
    }
}

fn or_default(path: Option<&Path>) -> &Path {
    path.unwrap_or(Path::new(DEFAULT_PATH))
}

fn location(path: Option<&Path>, line: u64) -> String {
    format!("{}, line {line}", or_default(path).display())
}

fn unreadable(path: Option<&Path>, error: &std::io::Error) -> UsageError {
    UsageError(format!("cannot read the settings in {}: {error}", crate::redact::path(or_default(path))))
}

impl ResolveContext<'_> {
    fn broker(&self, url: &Option<Text>) -> Result<Option<Located<String>>, LineError> {
        self.url("broker", url)
    }

    fn url(&self, key: &str, url: &Option<Text>) -> Result<Option<Located<String>>, LineError> {
        let value = self.values.optional(key, url, |url| Ok(resolve_paths(url.trim(), self.folder)))?;
        Ok(value.map(|value| Located { value, line: url.as_ref().map(value::line_of) }))
    }
}

/// The ` -c FILE` that a suggested command needs, or nothing for the default file.
pub fn config_flag(path: Option<&Path>) -> String {
    path.filter(|path| *path != Path::new(DEFAULT_PATH))
        .map(|path| format!(" -c {}", path.display()))
        .unwrap_or_default()
}

fn read_text(path: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    crate::text::as_utf8(std::fs::File::open(path)?).take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other("the file is over the limit of 4 MiB"));
    }
    Ok(text)
}

/// Makes a relative path in a broker's URL start from the settings file's folder.
fn resolve_paths(url: &str, folder: &Path) -> String {
    const SPECIAL: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'&');
    let folder = percent_encode(folder.as_os_str().as_encoded_bytes(), SPECIAL);
    let ca_file = ["?ca_file=", "&ca_file=", "?sslrootcert=", "&sslrootcert="]
        .into_iter()
        .find_map(|option| Some((option, url.split_once(option)?)));
    match (url.split_once("://"), ca_file) {
        (Some((scheme, path)), _) if scheme.eq_ignore_ascii_case("sqlite") && !path.starts_with(['/', ':']) => {
            format!("sqlite://{folder}/{}", if path.is_empty() { "brimful.db" } else { path })
        }
        (_, Some((_, (_, path)))) if path.split('&').next() == Some("system") => url.to_owned(),
        (_, Some((option, (before, path)))) if !["/", "%2F", "%2f"].iter().any(|root| path.starts_with(root)) => {
            format!("{before}{option}{folder}/{path}")
        }
        _ => url.to_owned(),
    }
}

#[cfg(test)]
mod tests;
