use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{Failure, Next};
use crate::IncidentKind;

/// What a handler can take a body as: any type that deserializes from JSON, or [`Raw`].
///
/// A body that does not decode becomes a dead letter at once, since no retry would mend it.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}` as its payload",
    note = "derive `serde::Deserialize` for it, or take `brimful::Raw` for the bytes"
)]
pub trait Payload: sealed::Sealed + Sized + Send + 'static {
    #[doc(hidden)]
    fn __from_body(body: &Bytes) -> Result<Self, Failure>;
}

/// A body as it was published, for handlers that do not want JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Raw(pub Bytes);

impl<T: DeserializeOwned + Send + 'static> Payload for T {
    fn __from_body(body: &Bytes) -> Result<Self, Failure> {
        // Checking the whole body for UTF-8 at once is several times quicker than checking each string in it.
        str::from_utf8(body).map_or_else(|_| serde_json::from_slice(body), serde_json::from_str).map_err(|error| {
            let reason = format!("the body is not the JSON that the handler takes: {error}");
            Failure::new(IncidentKind::Payload, Next::Never, reason)
        })
    }
}

impl Payload for Raw {
    fn __from_body(body: &Bytes) -> Result<Self, Failure> {
        Ok(Self(body.clone()))
    }
}

mod sealed {
    pub trait Sealed {}
    impl<T: serde::de::DeserializeOwned> Sealed for T {}
    impl Sealed for super::Raw {}
}
