//! Handlers outside Rust: each route of the settings becomes a library handler that calls a URL or a program.

mod batch;
mod call;
mod exec;
mod http;
mod push;
mod signature;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use brimful::{Consumer, Context, Failure, Queue, Raw};
use bytes::Bytes;

pub use self::call::Creation;
use self::call::{Call, CallError, Run, Subject};
pub use self::exec::unusable_programs;
pub use self::http::content_type_of;
pub use self::push::add_push_route;
pub use self::signature::SigningKey;
use crate::settings::{ExecRoute, QueueSettings, Route, Settings, Target};

/// A key is held after a timeout for as long again as the timeout, within these bounds. A handler that overran a short
/// timeout needs more than that, and one that hangs must not block its key for long.
const SHORTEST_KEY_HOLD: Duration = Duration::from_secs(10);
const LONGEST_KEY_HOLD: Duration = Duration::from_secs(60);
/// A cancellation this near the deadline is taken for the timeout, since the system's clock and the timer can differ.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

/// What a queue promises, as far as it affects the calls of one route's handler.
#[derive(Clone, Copy)]
pub struct Guarantees {
    at_most_once: bool,
    is_ordered: bool,
    /// On an ordered queue, how long a key waits for the reply to an `http` call that has timed out.
    key_hold: Option<Duration>,
}

impl Guarantees {
    pub fn of(settings: &QueueSettings, route: &Route, queue: &Queue) -> Self {
        let is_ordered = settings.ordered || queue.capabilities().always_ordered;
        let hold =
            route.timeout.or(settings.timeout).unwrap_or(LONGEST_KEY_HOLD).clamp(SHORTEST_KEY_HOLD, LONGEST_KEY_HOLD);
        Self { at_most_once: settings.ack_before, is_ordered, key_hold: is_ordered.then_some(hold) }
    }
}

/// Makes routes and callers that share their HTTP connections.
pub struct Targets {
    clients: Arc<http::Clients>,
}

/// Calls one URL or program.
pub struct Caller {
    callee: Callee,
    name: String,
    /// Whether a call may be sent again if the handler may have got it.
    may_repeat: bool,
}

enum Callee {
    Http(Box<http::Endpoint>),
    Exec(ExecRoute),
}

impl Caller {
    /// Runs a creator, and returns its result.
    pub async fn create(&self, body: Bytes, creation: Creation<'_>) -> Result<Bytes, Failure> {
        let id = format!("{}-{}", self.name, creation.fence);
        let mut run = Run { number: creation.fence, deadline: creation.deadline };
        let reply = self.call(body, Subject::Creation { id, creation }, &mut run).await;
        reply.map(Bytes::from).map_err(|error| error.failure)
    }

    async fn handle(&self, body: Bytes, cx: &Context) -> Result<(), Failure> {
        self.call(body, Subject::Message(cx), &mut Run::of(cx)).await.map(drop).map_err(|error| error.failure)
    }

    /// Returns the reply's body. For a single message it is empty, and the target sets the message's result instead.
    async fn call(&self, body: Bytes, subject: Subject<'_>, run: &mut Run) -> Result<Vec<u8>, CallError> {
        let call = Call { name: &self.name, body, subject, run, may_repeat: self.may_repeat };
        match &self.callee {
            Callee::Http(endpoint) => endpoint.call(call).await,
            Callee::Exec(route) => exec::call(route, call).await,
        }
    }
}

impl Targets {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let is_https =
            |target: &Target| matches!(target, Target::Http(route) if route.url.scheme_str() == Some("https"));
        Ok(Self { clients: http::Clients::new(settings.targets().any(|(_, target)| is_https(target)))?.into() })
    }

    /// A caller that never repeats a call.
    pub fn caller(&self, name: &str, target: Target) -> Caller {
        let callee = match target {
            Target::Http(route) => Callee::Http(Box::new(http::Endpoint::new(self.clients.clone(), *route))),
            Target::Exec(route) => Callee::Exec(route),
        };
        Caller { callee, name: name.to_owned(), may_repeat: false }
    }

    pub fn add_route(
        &self,
        consumer: Consumer,
        queue: &str,
        message_type: &str,
        route: &Route,
        guarantees: Guarantees,
    ) -> Consumer {
        let Some(target) = route.target.clone() else {
            return consumer.on(message_type, |_: Raw| async { Ok(()) });
        };
        // A program needs no hold, since it is killed.
        let key_hold = guarantees.key_hold.filter(|_| matches!(target, Target::Http(_)));
        // The grace period is the whole consumer's, so each route ends its own hold.
        let consumer = if key_hold.is_some() { consumer.grace_period(LONGEST_KEY_HOLD) } else { consumer };
        let caller = Arc::new(Caller { may_repeat: !guarantees.at_most_once, ..self.caller(queue, target) });
        match route.batch {
            None => consumer.on(message_type, move |Raw(body): Raw, cx: Context| {
                let caller = caller.clone();
                async move {
                    let call = pin!(caller.handle(body, &cx));
                    match key_hold.filter(|_| cx.key().is_some()) {
                        Some(hold) => holding_key(&cx, hold, call).await,
                        None => call.await,
                    }
                }
            }),
            Some(batching) => consumer.on_batch(message_type, batching, move |_: Vec<Raw>, messages: Vec<Context>| {
                let caller = caller.clone();
                async move {
                    let calls = pin!(batch::handle(&caller, &messages, guarantees.is_ordered));
                    match key_hold.zip(messages.iter().find(|cx| cx.key().is_some())) {
                        Some((hold, cx)) => holding_key(cx, hold, calls).await,
                        None => calls.await,
                    }
                }
            }),
        }
    }
}

/// Closing a connection stops few handlers. So after a timeout this goes on waiting for the reply, for up to
/// `hold`. The run counts as timed out whatever the reply is.
async fn holding_key<T>(
    cx: &Context,
    hold: Duration,
    mut call: impl Future<Output = Result<T, Failure>> + Unpin,
) -> Result<T, Failure> {
    tokio::select! {
        biased;
        result = &mut call => return result,
        () = cx.cancelled() => {}
    }
    if Run::of(cx).time_left() < CLOCK_TOLERANCE {
        let _ = tokio::time::timeout(hold, call).await;
    }
    Err(Failure::retry("the run was cancelled"))
}
