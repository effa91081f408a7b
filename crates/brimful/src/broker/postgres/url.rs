//! `postgres://[user[:password]@]host[:port][,host[:port]…][/database][?options]`. No error here repeats any of it,
//! since a password with a stray `?` in it can land in any part.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::tls::Trust;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Well inside the time after which firewalls forget a quiet connection.
const KEEPALIVE: Duration = Duration::from_secs(30);
const OPTIONS: &str = "sslmode, sslrootcert, pool_size, poll_ms, user, password, dbname, host, hostaddr, port, options, \
    application_name, connect_timeout, tcp_user_timeout, keepalives, keepalives_idle, keepalives_interval, \
    keepalives_retries, channel_binding and sslnegotiation";

pub(super) struct Url {
    /// One for each host, since the driver would wait for ever on one that accepts and then says nothing.
    pub configs: Vec<Config>,
    pub trust: Trust,
    pub pool_size: usize,
    /// How often an idle consumer looks for what no notification told it of.
    pub poll: Duration,
}

impl Url {
    /// `rest` is what follows the scheme.
    pub fn parse(rest: &str) -> Result<Self> {
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (mut mode, mut roots, mut pool_size, mut poll_ms, mut others) = (None, None, 8, 1000, Vec::new());
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let up_to = |most: u32| {
                let number = value.parse().ok().filter(|number| (1..=most).contains(number));
                number.ok_or_else(|| wrong(&format!("takes a number from 1 to {most} for `{name}`")))
            };
            match name {
                "sslmode" => mode = Some(value),
                "sslrootcert" => roots = Some(percent_decode_str(value).decode_utf8_lossy().into_owned()),
                "pool_size" => pool_size = up_to(1000)?,
                "poll_ms" => poll_ms = up_to(3_600_000)?,
                _ => others.push(option),
            }
        }
        // The driver takes the first @ for the end of the login.
        let [login, others] = [login, &others.join("&")].map(|part| part.replace('@', "%40"));
        let (hosts, database) = place.split_at(place.find('/').unwrap_or(place.len()));
        let (mode, trust) = security(mode, roots)?;
        let start = |host| format!("postgres://{login}{}{host}{database}", if login.is_empty() { "" } else { "@" });
        let configs = hosts.split(',').map(|host| config(&start(host), &others, mode)).collect::<Result<_>>()?;
        Ok(Self { configs, trust, pool_size: pool_size as usize, poll: Duration::from_millis(poll_ms.into()) })
    }

    /// The hosts, as errors name them.
    pub fn place(&self) -> String {
        let hosts = self.configs.iter().flat_map(|config| {
            config.get_hosts().iter().zip(config.get_ports().iter().cycle().chain([&5432].into_iter().cycle()))
        });
        let hosts = hosts.map(|(host, port)| match host {
            Host::Tcp(host) if host.contains(':') => format!("[{host}]:{port}"),
            Host::Tcp(host) => format!("{host}:{port}"),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        });
        hosts.collect::<Vec<_>>().join(",")
    }
}

/// `start` is a URL up to its options.
fn config(start: &str, options: &str, mode: SslMode) -> Result<Config> {
    let needs_host =
        || wrong("needs a host, as in postgres://user:password@host:5432/database; percent-encode ? in a password");
    start.parse::<Config>().map_err(|_| needs_host())?;
    let mut config: Config = (format!("{start}?{options}").parse())
        .map_err(|_| wrong(&format!("has an unknown option, or a wrong value for one; it takes {OPTIONS}")))?;
    let (hosts, ports) = (config.get_hosts(), config.get_ports().len());
    if hosts.is_empty() {
        return Err(needs_host());
    }
    if ports > 1 && ports != hosts.len() {
        return Err(wrong("has ports that do not match its hosts; write each after its host, as in a:5432,b:5433"));
    }
    // As in libpq, a Unix socket is never encrypted.
    let uses_tcp = hosts.iter().any(|host| matches!(host, Host::Tcp(_))) || !config.get_hostaddrs().is_empty();
    config.ssl_mode(if uses_tcp { mode } else { SslMode::Disable }).target_session_attrs(TargetSessionAttrs::ReadWrite);
    config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
    config.keepalives_idle(config.get_keepalives_idle().min(KEEPALIVE));
    if config.get_application_name().is_none() {
        config.application_name("brimful");
    }
    Ok(config)
}

/// The modes mean what they do to libpq, but that naming an authority never leaves the connection open to a downgrade.
fn security(mode: Option<&str>, roots: Option<String>) -> Result<(SslMode, Trust)> {
    let file = roots.clone().filter(|roots| roots != "system");
    Ok(match (mode, roots, file) {
        (Some("disable"), ..) => (SslMode::Disable, Trust::Anyone),
        (None | Some("allow" | "prefer"), None, _) => (SslMode::Prefer, Trust::Anyone),
        (Some("require"), None, _) => (SslMode::Require, Trust::Anyone),
        (Some("require" | "verify-ca"), _, Some(file)) => (SslMode::Require, Trust::Authority(file)),
        (None | Some("verify-full"), _, file) => (SslMode::Require, Trust::AuthorityAndName(file)),
        (Some("verify-ca"), None, _) => return Err(wrong("needs `sslrootcert=FILE` with `sslmode=verify-ca`")),
        (Some("allow" | "prefer" | "require" | "verify-ca"), ..) => {
            return Err(wrong("has an `sslmode` too weak for its `sslrootcert`; write `sslmode=verify-full`"));
        }
        _ => return Err(wrong("takes disable, prefer, require, verify-ca or verify-full for `sslmode`")),
    })
}

fn wrong(problem: &str) -> Error {
    Error::settings(format!("a PostgreSQL URL {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read() {
        let url = Url::parse("me:p/a@s%3Fs@a,[::1]:7/shop?sslrootcert=my%20ca.pem&pool_size=3&application_name=a@b");
        let url = url.unwrap();
        assert_eq!((url.place().as_str(), url.pool_size), ("a:5432,[::1]:7", 3));
        assert_eq!((url.configs[1].get_user(), url.configs[1].get_password()), (Some("me"), Some(&b"p/a@s?s"[..])));
        assert_eq!((url.configs[1].get_dbname(), url.configs[1].get_application_name()), (Some("shop"), Some("a@b")));
        assert_eq!(url.trust, Trust::AuthorityAndName(Some("my ca.pem".to_owned())));
        let local = Url::parse("/shop?host=/run/postgresql&sslmode=require").unwrap();
        assert_eq!((&*local.place(), local.configs[0].get_ssl_mode()), ("/run/postgresql", SslMode::Disable));
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for (rest, remedy) in [
            ("", "needs a host"),
            ("me:hunter2", "needs a host"),
            ("me:hunter2?x@host", "percent-encode"),
            ("me:1?hunter2=x@host", "unknown option"),
            ("host?sslmode=hunter2", "verify-full"),
            ("host?sslmode=verify-ca", "sslrootcert=FILE"),
            ("host?sslmode=prefer&sslrootcert=ca.pem", "too weak"),
            ("host?sslmode=require&sslrootcert=system", "too weak"),
            ("host?port=7", "after its host"),
            ("host?pool_size=0", "1 to 1000"),
            ("host?poll_ms=hunter2", "`poll_ms`"),
        ] {
            let error = Url::parse(rest).err().unwrap().to_string();
            assert!(error.contains(remedy) && !error.contains("hunter2"), "{rest}: {error}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_url_panics_or_shows_its_password(rest in "(sslmode=require|pool_size=|host=|port=|99999|[a1:@/?&=,%\\[\\]한 ]){0,12}", before in "[a?/:%]{0,2}") {
            if let Err(error) = Url::parse(&format!("me:{before}hunter2@{rest}")).map(|url| url.place()) {
                assert!(!error.to_string().contains("hunter2"), "{error}");
            }
        }
    }
}
