//! Turns lapin's errors into ones that name the cause and the remedy.

use brimful_broker::{Error, ErrorKind};

use crate::url::Url;

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const RESOURCE_LOCKED: u16 = 405;
const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

pub(crate) fn translate(url: &Url, error: lapin::Error) -> Error {
    let said =
        |kind, text: &str, remedy: &str| Error::new(kind, format!("RabbitMQ at {url} says \"{text}\"; {remedy}"));
    let translated = match reply(&error) {
        Some((ACCESS_REFUSED, text)) if text.contains("Login was refused") => {
            Error::settings(format!("RabbitMQ at {url} refused the login; check the user and the password in the URL"))
        }
        Some((ACCESS_REFUSED, text)) => said(ErrorKind::Settings, text, "check the user's permissions"),
        Some((NOT_ALLOWED, text)) => {
            said(ErrorKind::Settings, text, "check the URL's virtual host, and the user's permissions and limits")
        }
        // RabbitMQ uses the same code for a queue whose node is down.
        Some((NOT_FOUND, text)) if text.contains("- no queue '") => said(ErrorKind::NotFound, text, "declare it"),
        Some((NOT_FOUND, text)) if text.contains("- no exchange '") => said(ErrorKind::NotFound, text, "try again"),
        Some((RESOURCE_LOCKED, text)) => said(ErrorKind::Settings, text, "use a queue that is not exclusive"),
        Some((PRECONDITION_FAILED, text)) if text.contains("is larger than") => {
            said(ErrorKind::TooLarge, text, "send less, or raise its `max_message_size`")
        }
        Some((PRECONDITION_FAILED, text)) if text.contains("acknowledgement on channel") => {
            said(ErrorKind::Unavailable, text, "raise its `consumer_timeout`, or lower `timeout` and `max_backoff`")
        }
        Some((PRECONDITION_FAILED, text)) => said(ErrorKind::Settings, text, "check the queue's arguments"),
        Some((_, text)) => said(ErrorKind::Unavailable, text, "see its log"),
        None if matches!(error.kind(), lapin::ErrorKind::ParsingError(_)) => {
            let remedy = "check the URL's scheme and port";
            Error::unavailable(format!("cannot read what RabbitMQ at {url} sent; {remedy}"))
        }
        None => Error::unavailable(format!(
            "the connection to RabbitMQ at {url} failed ({error}); check that it is running"
        )),
    };
    translated.with_source(error, &[&url.password])
}

/// What RabbitMQ said, if it refused a declaration for differing from the queue that exists.
pub(crate) fn inequivalence(error: &lapin::Error) -> Option<&str> {
    reply(error).filter(|(code, _)| *code == PRECONDITION_FAILED)?.1.split_once("inequivalent arg ").map(|it| it.1)
}

fn reply(error: &lapin::Error) -> Option<(u16, &str)> {
    let lapin::ErrorKind::ProtocolError(reply) = error.kind() else { return None };
    Some((reply.get_id(), reply.get_message().as_str()))
}

pub(crate) fn no_queue(name: &str) -> Error {
    let remedy = "declare it, or set `create: true`";
    Error::new(ErrorKind::NotFound, format!("RabbitMQ has no queue {name:?} in this virtual host; {remedy}"))
}
