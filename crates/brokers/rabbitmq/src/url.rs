//! Reads `amqp://user:password@host:5672/vhost?options`.

use std::fmt;
use std::time::Duration;

use brimful_broker::shared::url::{UrlParts, decode};
use brimful_broker::{Error, Result};

const PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;
/// RabbitMQ's own default.
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// AMQP's limit on a name.
pub(crate) const MAX_NAME_BYTES: usize = 255;

/// It is shown as the host and the port, with no login.
pub(crate) struct Url {
    pub has_tls: bool,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub vhost: String,
    pub ca_file: Option<String>,
    /// What the server is said to have, since AMQP does not tell.
    pub consumer_timeout: Duration,
}

impl Url {
    /// `rest` is what follows `://`.
    pub fn parse(has_tls: bool, rest: &str) -> Result<Self> {
        Self::read(has_tls, UrlParts::split(rest))
            .map_err(|problem| Error::settings(format!("a RabbitMQ URL {problem}")))
    }

    fn read(has_tls: bool, parts: UrlParts<'_>) -> Result<Self, String> {
        let (mut ca_file, mut consumer_timeout) = (None, CONSUMER_TIMEOUT);
        for option in parts.options() {
            match option.name {
                "ca_file" if has_tls => ca_file = Some(decode(option.value).ok_or("needs a path for `ca_file`")?),
                "ca_file" => return Err("takes `ca_file` only with amqps://".into()),
                "consumer_timeout" => {
                    let timeout = humantime::parse_duration(option.value).ok().filter(|timeout| !timeout.is_zero());
                    consumer_timeout = timeout.ok_or("takes a duration such as `2h` for `consumer_timeout`")?;
                }
                _ => {
                    return Err(
                        "takes only the options `ca_file` and `consumer_timeout`; write a `?` in a password as %3F"
                            .into(),
                    );
                }
            }
        }
        let (authority, vhost) = parts.location.split_once('/').unwrap_or((parts.location, ""));
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| "takes one host, with a port from 1 to 65535")?),
            None => (authority, if has_tls { TLS_PORT } else { PORT }),
        };
        if host.is_empty() || host.contains(',') {
            return Err("needs one host, as in amqp://user:password@host:5672/vhost".into());
        }
        let vhost = decode(vhost).unwrap_or_else(|| "/".into());
        if vhost.len() > MAX_NAME_BYTES {
            return Err(format!("takes a virtual host of at most {MAX_NAME_BYTES} bytes"));
        }
        let login = if parts.login.is_empty() { "guest:guest" } else { parts.login };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (user, password) = (decode(user).unwrap_or_default(), decode(password).unwrap_or_default());
        let host = host.trim_matches(['[', ']']).to_owned();
        Ok(Self { has_tls, host, port, user, password, vhost, ca_file, consumer_timeout })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_has_a_default_but_the_host() {
        let read = |has_tls, rest| {
            let url = Url::parse(has_tls, rest).unwrap();
            format!("{url} {} {} {} {:?}", url.user, url.password, url.vhost, url.consumer_timeout)
        };
        assert_eq!(read(false, "mq"), "mq:5672 guest guest / 1800s");
        assert_eq!(read(true, "a:p@ss%3F@[::1]/"), "[::1]:5671 a p@ss? / 1800s");
        assert_eq!(read(false, "a:b@mq:1/%2Fshop?consumer_timeout=2h"), "mq:1 a b /shop 7200s");
    }

    #[test]
    fn a_refusal_repeats_no_part_of_a_password() {
        for rest in
            ["a:hunter2?hunter2@mq", "a:hunter2", "a:hunter2@", "a:hunter2@one,two", "mq?consumer_timeout=hunter2"]
        {
            let error = Url::parse(false, rest).err().unwrap().to_string();
            assert!(error.starts_with("a RabbitMQ URL ") && !error.contains("hunter2"), "{error}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn no_url_panics_or_shows_its_password(
            rest in "(ca_file=|consumer_timeout=|99999999999|%2f|[ah1:@/?&=,%\\[\\]한 ]){0,12}",
            before in "[a?/:%]{0,2}",
            has_tls: bool,
        ) {
            let shown = Url::parse(has_tls, &format!("me:{before}hunter2@{rest}"));
            let shown = shown.map_or_else(|error| error.to_string(), |url| url.to_string());
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}
