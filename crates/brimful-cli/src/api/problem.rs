use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use brimful::ErrorKind;
use brimful::broker::shorten;
use schemars::JsonSchema;
use serde::Serialize;

const CONTENT_TYPE: &str = "application/problem+json";
/// The longest detail of a request's fault, which may quote any amount of the request.
const MAX_REFUSAL_BYTES: usize = 1024;
/// The longest detail of any other fault. It has room for a creator's reason.
const MAX_DETAIL_BYTES: usize = 8 * 1024;

/// An error, as `application/problem+json`.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub status: StatusCode,
    pub detail: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ProblemView<'a> {
    r#type: &'a str,
    title: Option<&'a str>,
    status: u16,
    /// The cause, and the remedy.
    detail: &'a str,
}

/// The text of an error about a request's JSON. serde quotes a string that is in the wrong place, and this leaves it
/// out: it may be a secret, and clients log their errors.
pub fn describe_json_error(error: &impl ToString) -> String {
    let text = error.to_string();
    let without_string = text.split_once(": string \"").and_then(|(before, rest)| {
        let (_, expected) = rest.rsplit_once("\", expected ")?;
        Some(format!("{before}: a string, expected {expected}"))
    });
    shorten(without_string.unwrap_or(text), MAX_REFUSAL_BYTES)
}

/// Whether the fault is in what was published, so that sending it again cannot help.
pub(super) fn is_message_at_fault(error: &brimful::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidMessage | ErrorKind::TooLarge)
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let limit = if status.is_client_error() { MAX_REFUSAL_BYTES } else { MAX_DETAIL_BYTES };
        Self { status, detail: shorten(detail.into(), limit) }
    }

    pub fn malformed(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn unprocessable(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    /// For a JSON body that did not parse as `shape`.
    pub fn of_json(error: &serde_json::Error, shape: &str) -> Self {
        let detail = format!("expected {shape}: {}", describe_json_error(error));
        if error.is_data() { Self::unprocessable(detail) } else { Self::malformed(detail) }
    }

    /// For a route on which some kinds of error have statuses of their own.
    pub fn of_kinds(error: brimful::Error, statuses: &[(ErrorKind, StatusCode)]) -> Self {
        match statuses.iter().find(|(kind, _)| *kind == error.kind()) {
            Some((_, status)) => Self::new(*status, error.to_string()),
            None => error.into(),
        }
    }

    /// The whole HTTP reply, for a connection that closes after it.
    pub fn to_last_reply(&self) -> String {
        let body = serde_json::to_string(&self.view()).expect("it has only strings and a number");
        let (status, length) = (self.status, body.len());
        format!(
            "HTTP/1.1 {status}\r\ncontent-type: {CONTENT_TYPE}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
        )
    }

    fn view(&self) -> ProblemView<'_> {
        let Self { status, detail } = self;
        ProblemView { r#type: "about:blank", title: status.canonical_reason(), status: status.as_u16(), detail }
    }
}

/// An error is the server's fault unless its kind says that it is the request's. A client sends again after a 503, and
/// not after a 4xx, so a missing permission or a deleted queue must be a 503 too.
impl From<brimful::Error> for Problem {
    fn from(error: brimful::Error) -> Self {
        let detail = error.to_string();
        let status = match error.kind() {
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::InvalidMessage | ErrorKind::Conflict | ErrorKind::Unsupported => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            // Only the broker or the store can read its cursors, and it has no kind of error for a wrong one.
            ErrorKind::Settings if detail.starts_with("`after` ") => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status;
        let mut response = (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], axum::Json(self.view())).into_response();
        let extra_header = match status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        };
        response.headers_mut().extend(extra_header);
        response
    }
}
