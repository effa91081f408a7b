//! What every librdkafka client of ours has in common.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{Error, Result};
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use crate::url::Url;

/// The timeout of one call. It is under the engine's, so that our error, which says more, comes first.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

const COMMON: [(&str, &str); 7] = [
    ("client.id", "brimful"),
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    // The default is a minute, for which a connection that has gone silent would hold up every commit.
    ("socket.timeout.ms", "10000"),
    ("reconnect.backoff.max.ms", "2000"),
];

/// Makes a client. The URL's properties override `settings`.
pub(crate) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    url: &Url,
    settings: &[(&str, &str)],
    context: C,
) -> Result<T> {
    // This keeps OpenSSL from freeing its state at exit, while librdkafka's threads may still use it.
    openssl_sys::init();
    let mut config = ClientConfig::new();
    config.set_log_level(RDKafkaLogLevel::Warning).set("bootstrap.servers", &url.hosts);
    let from_url = url.properties.iter().map(|(name, value)| (&**name, &**value));
    for (name, value) in COMMON.into_iter().chain(settings.iter().copied()).chain(from_url) {
        config.set(name, value);
    }
    config.create_with_context(context).map_err(|error| {
        let cause = url.secrets().fold(error.to_string(), |text, secret| text.replace(secret, "***"));
        Error::settings(format!("the Kafka URL's options do not work: {cause}"))
    })
}

/// Keeps why a connection last failed or a group was refused, since a call that fails for it only says that it timed out.
#[derive(Clone, Default)]
pub(crate) struct Context(Arc<Mutex<Option<(RDKafkaErrorCode, String)>>>);

impl Context {
    pub fn take_failure(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.0.lock().take()
    }
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(facility, "librdkafka: {text}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{Authentication, BrokerTransportFailure, GroupAuthorizationFailed, Resolve, SSL};
        if let Some(code @ (Authentication | BrokerTransportFailure | GroupAuthorizationFailed | Resolve | SSL)) =
            error.rdkafka_error_code()
        {
            *self.0.lock() = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Context {}

/// A client that asks questions or reads given offsets, and joins no group.
pub(crate) type Reader = BaseConsumer<Context>;

/// A client that is destroyed on a thread of its own, since that blocks, and can hang while a broker is silent.
pub(crate) struct DropsInBackground<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> DropsInBackground<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send + 'static> Deref for DropsInBackground<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the client")
    }
}

impl<T: Send + 'static> Drop for DropsInBackground<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        // If no thread can be started, the client is dropped here with the closure.
        let _ = std::thread::Builder::new().name("kafka-close".to_owned()).spawn(move || drop(client));
    }
}

/// Runs librdkafka's blocking calls off the runtime's threads. Each of them has a timeout.
pub(crate) async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let ended = |_| Err(Error::unavailable("the call to Kafka was cut short"));
    tokio::task::spawn_blocking(call).await.unwrap_or_else(ended)
}
