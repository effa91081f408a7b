//! Handlers: their shapes, their answers, and routing.

pub(crate) mod ack;
pub(crate) mod batch;
mod cancellation;
pub(crate) mod context;
pub(crate) mod context_builder;
pub(crate) mod failure;
pub(crate) mod payload;
pub(crate) mod reported;
pub(crate) mod router;
pub(crate) mod routes;
pub(crate) mod single;

use futures_util::future::BoxFuture;

use self::batch::Batching;
use self::context::Context;
use self::failure::Failure;

/// A handler's result for one message.
pub(crate) type Answer = Result<(), Failure>;

type CallOne = Box<dyn Fn(Context) -> BoxFuture<'static, Answer> + Send + Sync>;
type CallBatch = Box<dyn Fn(Vec<Context>) -> batch::Decoded + Send + Sync>;

/// A handler with its types erased. It is public only because the sealed traits return it.
#[allow(missing_debug_implementations)]
pub enum Route {
    Single(Style, CallOne),
    Batch(Batching, CallBatch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Async,
    /// Answers through an [`Ack`](crate::Ack).
    ManualAck,
    /// Runs on a thread, and so cannot be aborted.
    Blocking,
}

impl Route {
    pub(crate) fn is(&self, style: Style) -> bool {
        matches!(self, Self::Single(own, _) if *own == style)
    }

    pub(crate) fn batching(&self) -> Option<Batching> {
        match self {
            Self::Single(..) => None,
            Self::Batch(batching, _) => Some(*batching),
        }
    }
}
