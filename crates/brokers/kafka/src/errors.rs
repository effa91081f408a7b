//! Turns librdkafka's errors into ours.

use brimful_broker::{Error, ErrorKind};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::client::Context;

/// `doing` fits after "Kafka failed to".
pub(crate) fn failed(doing: &str, error: KafkaError, context: &Context) -> Error {
    let code = match &error {
        KafkaError::AdminOp(code) | KafkaError::MessageConsumptionFatal(code) => Some(*code),
        other => other.rdkafka_error_code(),
    };
    let connection = context.take_failure();
    let (code, cause) = match (code, connection) {
        (Some(code), Some(connection)) if is_about_connection(code) => connection,
        (Some(code), _) => (code, code.to_string()),
        (None, _) => (Code::Unknown, error.to_string()),
    };
    let (kind, remedy) = classify(code);
    Error::new(kind, format!("Kafka failed to {doing}: {cause}; {remedy}")).with_source(error, &[])
}

pub(crate) fn is_about_connection(code: Code) -> bool {
    matches!(
        code,
        Code::AllBrokersDown
            | Code::Authentication
            | Code::BrokerTransportFailure
            | Code::MessageTimedOut
            | Code::OperationTimedOut
            | Code::Resolve
            | Code::SSL
            | Code::WaitingForCoordinator
    )
}

fn classify(code: Code) -> (ErrorKind, &'static str) {
    use ErrorKind::{Full, InvalidMessage, NotFound, Settings, TooLarge, Unavailable};
    match code {
        Code::Authentication | Code::SaslAuthenticationFailed => {
            (Settings, "check the URL's user, password and `sasl.mechanism`")
        }
        Code::SSL => (Settings, "check `security.protocol`, and name the authority in `ssl.ca.location`"),
        // The fault is not a publisher's, and the same call succeeds once the right is granted.
        Code::TopicAuthorizationFailed => (Unavailable, "grant this user Read or Write on the topic"),
        Code::GroupAuthorizationFailed => (Unavailable, "grant this user Read on the group"),
        Code::ClusterAuthorizationFailed => (Unavailable, "grant this user Write on the topic"),
        Code::UnknownTopic | Code::UnknownTopicOrPartition => (NotFound, "create the topic, or set `create: true`"),
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            // The limit is on a batch, and the client does not split one that is refused.
            (TooLarge, "raise the topic's `max.message.bytes`, and keep the URL's `batch.size` within it")
        }
        Code::InvalidRecord => (InvalidMessage, "a compacted topic takes only messages that have a key"),
        Code::QueueFull => (Full, "publish more slowly"),
        Code::InvalidSessionTimeout => {
            (Settings, "set `lease` between the cluster's `group.min.session.timeout.ms` and its maximum")
        }
        Code::InconsistentGroupProtocol => {
            (Settings, "the group has other consumers that do not use cooperative-sticky; stop them, or change `group`")
        }
        Code::InvalidPartitions | Code::InvalidReplicationFactor | Code::PolicyViolation => {
            (Settings, "set `partitions` and `replication_factor` in the URL, or create the topic yourself")
        }
        _ => (Unavailable, "check that the cluster is up, and that its advertised listeners can be reached"),
    }
}
