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

/// Where a partition's log was truncated, if that is why its offset was reset. librdkafka says so only in these words.
pub(crate) fn truncated_at(reason: &str) -> Option<i64> {
    let (_, rest) = reason.split_once("broker end offset is ").filter(|_| reason.contains("log truncation"))?;
    // It gives -1 if the leader shares no record with what was read.
    Some(rest.split(' ').next()?.parse::<i64>().ok()?.max(0))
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

#[test]
fn a_truncation_is_told_apart_from_other_resets() {
    let reason = |end| format!("broker end offset is {end} (offset leader epoch 2): Partition log truncation detected");
    assert_eq!([900, -1].map(|end| truncated_at(&reason(end))), [Some(900), Some(0)]);
    assert_eq!(truncated_at("fetch failed: Broker: Offset out of range"), None);
}
