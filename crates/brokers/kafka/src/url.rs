//! Reads a `kafka://` URL.

use std::time::Duration;

use brimful_broker::shared::url::{UrlOption, UrlParts, decode};
use brimful_broker::{Error, Result};
use rdkafka::ClientConfig;

const MAX_REBALANCE_WAIT: Duration = Duration::from_secs(3600);
const DEFAULT_REBALANCE_WAIT: Duration = Duration::from_secs(30);
/// Tells Kafka to use its own default for a new topic.
const CLUSTER_DEFAULT: i32 = -1;
/// The librdkafka properties that a URL may set. The others decide what is committed and when, so they stay ours.
const PROPERTY_PREFIXES: [&str; 5] = ["ssl.", "sasl.", "socket.", "fetch.", "queued."];
const PROPERTIES: [&str; 9] = [
    "security.protocol",
    "enable.ssl.certificate.verification",
    "batch.size",
    "broker.address.family",
    "client.rack",
    "compression.type",
    "linger.ms",
    "max.partition.fetch.bytes",
    "topic.metadata.refresh.interval.ms",
];

/// It has no `Debug`, since the properties may hold passwords.
pub(crate) struct Url {
    pub hosts: String,
    pub properties: Vec<(String, String)>,
    pub partitions: i32,
    pub replication_factor: i32,
    /// How long running handlers get before their partition goes to another server.
    pub rebalance_wait: Duration,
}

impl Url {
    /// `rest` is what follows `://`.
    pub fn parse(rest: &str) -> Result<Self> {
        Self::read(UrlParts::split(rest)).map_err(|problem| Error::settings(format!("a Kafka URL {problem}")))
    }

    fn read(parts: UrlParts<'_>) -> Result<Self, String> {
        let hosts = parts.location.trim_end_matches('/');
        if !hosts.split(',').all(is_host) {
            let example = "kafka://host:9092,host2:9092";
            return Err(format!("names hosts and no path, as in {example}; percent-encode any `?` in a password"));
        }
        let mut url = Self {
            hosts: hosts.to_owned(),
            properties: Vec::new(),
            partitions: CLUSTER_DEFAULT,
            replication_factor: CLUSTER_DEFAULT,
            rebalance_wait: DEFAULT_REBALANCE_WAIT,
        };
        let (user, password) = parts.login.split_once(':').unwrap_or((parts.login, ""));
        for (name, value) in [("sasl.username", user), ("sasl.password", password)] {
            url.properties.extend(decode(value).map(|value| (name.to_owned(), value)));
        }
        parts.options().try_for_each(|option| url.set(option))?;
        url.check_login()?;
        Ok(url)
    }

    fn set(&mut self, option: UrlOption<'_>) -> Result<(), String> {
        match option.name {
            "partitions" => self.partitions = option.number(1..=10_000)?.cast_signed(),
            "replication_factor" => self.replication_factor = option.number(1..=100)?.cast_signed(),
            "rebalance_wait" => {
                let wait = humantime::parse_duration(option.value).ok().filter(|wait| *wait <= MAX_REBALANCE_WAIT);
                self.rebalance_wait =
                    wait.ok_or("takes a duration of up to an hour, such as `30s`, for `rebalance_wait`")?;
            }
            name if PROPERTIES.contains(&name) || PROPERTY_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
                let value = decode(option.value).unwrap_or_default();
                if ClientConfig::new().set(name, &value).create_native_config().is_err() {
                    // librdkafka's own text repeats the value, and an unknown name may be part of a password.
                    let is_known = ClientConfig::new().create_native_config().is_ok_and(|all| all.get(name).is_ok());
                    return Err(match is_known {
                        true => format!("has a value for `{name}` that librdkafka does not take; see its manual"),
                        false => "has a property that librdkafka does not know; check the spelling".to_owned(),
                    });
                }
                self.properties.push((name.to_owned(), value));
            }
            _ => {
                let (names, prefixes) = (PROPERTIES.join(", "), PROPERTY_PREFIXES.join("*, "));
                return Err(format!(
                    "takes only the options partitions, replication_factor, rebalance_wait, {names}, {prefixes}*"
                ));
            }
        }
        Ok(())
    }

    /// librdkafka would ignore a login without SASL, and certificates without TLS, and connect in the clear.
    fn check_login(&self) -> Result<(), String> {
        let has = |prefix: &str| self.properties.iter().any(|(name, _)| name.starts_with(prefix));
        let protocol = self.properties.iter().rfind(|(name, _)| name == "security.protocol");
        let protocol = protocol.map(|(_, value)| value.to_ascii_lowercase()).unwrap_or_default();
        if (has("sasl.") || protocol.starts_with("sasl")) && !(protocol.starts_with("sasl") && has("sasl.mechanism")) {
            let remedy = "`security.protocol=sasl_ssl` or `sasl_plaintext`, and `sasl.mechanism=PLAIN`";
            return Err(format!("with a login needs {remedy}, `SCRAM-SHA-256` or `SCRAM-SHA-512`"));
        }
        if has("ssl.") && !protocol.ends_with("ssl") {
            return Err("with `ssl.` options needs `security.protocol=ssl` or `sasl_ssl`".to_owned());
        }
        Ok(())
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let is_secret = |name: &str| ["password", "secret", "key.pem"].iter().any(|word| name.contains(word));
        self.properties.iter().filter(move |(name, value)| is_secret(name) && !value.is_empty()).map(|(_, it)| &**it)
    }
}

fn is_host(text: &str) -> bool {
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "9092"));
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_[]:".contains(&byte);
    !host.is_empty() && host.bytes().all(is_allowed) && port.parse::<u16>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_and_properties_are_decoded() {
        let options = "security.protocol=SASL_SSL&sasl.mechanism=PLAIN&partitions=6&rebalance_wait=5s";
        let url = Url::parse(&format!("ann:p%40ss@a:1,[::1]:2,b/?{options}")).unwrap();
        assert_eq!((&*url.hosts, url.partitions, url.rebalance_wait.as_secs()), ("a:1,[::1]:2,b", 6, 5));
        assert_eq!(url.secrets().collect::<Vec<_>>(), ["p@ss"]);
    }

    #[test]
    fn a_refusal_names_the_remedy_and_no_secret() {
        for (rest, remedy) in [
            ("", "kafka://host:9092"),
            ("a:1/hunter2", "no path"),
            ("ann:hunter2?x@a:1", "percent-encode"),
            ("ann:hunter2@a:1", "security.protocol=sasl_ssl"),
            ("a:1?security.protocol=sasl_ssl", "sasl.mechanism"),
            ("a:1?ssl.ca.location=hunter2", "security.protocol=ssl"),
            ("a:1?security.protocol=hunter2", "`security.protocol`"),
            ("a:1?ssl.hunter2=1", "spelling"),
            ("a:1?hunter2", "takes only"),
            ("a:1?enable.auto.commit=true", "takes only"),
            ("a:1?partitions=0", "from 1 to"),
        ] {
            let text = Url::parse(rest).err().expect(rest).to_string();
            assert!(text.contains(remedy) && !text.contains("hunter2"), "{rest}: {text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn no_url_panics_or_shows_its_password(
            rest in "(partitions=|rebalance_wait=|security.protocol=|sasl_ssl|ssl.|99999999999|[as1:@/?&=,%\\[\\]한 ]){0,12}",
            before in "[a?/:%]{0,2}",
        ) {
            if let Err(error) = Url::parse(&format!("me:{before}hunter2@{rest}")) {
                assert!(!error.to_string().contains("hunter2"), "{error}");
            }
        }
    }
}
