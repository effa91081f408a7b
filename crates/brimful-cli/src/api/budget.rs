//! Limits the memory of the requests under way. Each queue and each broker has a budget of its own, so that requests
//! that pile up for one do not keep the others' out.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use brimful::broker::limits::MAX_BODY_BYTES;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::problem::Problem;
use super::request::{IDEMPOTENCY_KEY, MAX_REQUEST_BYTES, NamedQueue, head_bytes};
use crate::server::Server;

/// One request of each largest kind.
const LARGEST_REQUESTS_BYTES: usize = MAX_REQUEST_BYTES + MAX_BODY_BYTES;
/// The budget of one queue, one `once` or one other route.
const OWN_BYTES: usize = 2 * LARGEST_REQUESTS_BYTES;
/// The budget of all that wait for one [`Service`]. A queue that has used up its own leaves room for the others.
const SHARED_BYTES: usize = OWN_BYTES + LARGEST_REQUESTS_BYTES;
/// Each request is charged this much on top of its size, so a budget also limits the number of tiny requests.
const BYTES_PER_REQUEST: usize = 8 * 1024;

/// The budgets in use. One with no name is the service's shared budget.
static BUDGETS: LazyLock<Mutex<HashMap<BudgetKey, Arc<Budget>>>> = LazyLock::new(Mutex::default);

type BudgetKey = (Service, Option<String>);

/// What a request waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Service {
    /// A broker, known by where its backend is in memory. A request with an idempotency key waits for the store too.
    Broker {
        backend: usize,
        needs_store: bool,
    },
    /// A lookup that may wait for its message to finish. Many of them must not keep publishers out.
    Lookup,
    Once,
    Push,
    /// The routes that read every queue, and those that wait for nothing.
    Server,
}

struct Budget {
    free_bytes: Semaphore,
    refused: Notify,
}

/// What one request takes of its own budget and of the shared one, until this is dropped.
pub(super) struct Charge {
    budgets: [Arc<Budget>; 2],
    bytes: AtomicUsize,
}

impl Charge {
    fn new(service: Service, name: String) -> Self {
        let mut all = BUDGETS.lock();
        let budgets = [(Some(name), OWN_BYTES), (None, SHARED_BYTES)].map(|(name, bytes)| {
            let key = (service, name);
            all.get(&key).cloned().unwrap_or_else(|| {
                all.retain(|_, budget| Arc::strong_count(budget) > 1);
                let budget = Arc::new(Budget { free_bytes: Semaphore::new(bytes), refused: Notify::new() });
                all.insert(key, budget.clone());
                budget
            })
        });
        Self { budgets, bytes: 0.into() }
    }

    pub fn add(&self, bytes: usize) -> Result<(), Problem> {
        let [own, shared] = &self.budgets;
        let (own, shared) = (own.take(bytes)?, shared.take(bytes)?);
        own.forget();
        shared.forget();
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Fails if [`Self::add`] would, and takes nothing.
    pub fn check_room(&self, bytes: usize) -> Result<(), Problem> {
        self.budgets.iter().try_for_each(|budget| budget.take(bytes).map(drop))
    }

    /// Returns when one of this request's budgets next has no room for a request.
    pub async fn next_refusal(&self) {
        let [own, shared] = &self.budgets;
        tokio::select! {
            () = own.refused.notified() => {}
            () = shared.refused.notified() => {}
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let bytes = *self.bytes.get_mut();
        self.budgets.iter().for_each(|budget| budget.free_bytes.add_permits(bytes));
    }
}

impl Budget {
    fn take(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Problem> {
        self.free_bytes.try_acquire_many(bytes as u32).map_err(|_| {
            self.refused.notify_waiters();
            let detail = format!(
                "too many requests are waiting: the limit is {} MiB for a queue, and {} MiB for its broker; try again",
                OWN_BYTES >> 20,
                SHARED_BYTES >> 20
            );
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        })
    }
}

/// Charges a request for its head, and leaves the [`Charge`] in its extensions for whatever reads the body.
pub(super) async fn charge(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    // These wait for nothing, and must answer under any load.
    if matches!(request.uri().path(), "/healthz" | "/readyz") {
        return Ok(next.run(request).await);
    }
    let (mut parts, body) = request.into_parts();
    let (service, name) = budget_of(&mut parts, &server).await;
    let charge = Arc::new(Charge::new(service, name));
    charge.add(BYTES_PER_REQUEST + head_bytes(&parts.uri, &parts.headers))?;
    parts.extensions.insert(charge.clone());
    Ok(next.run(Request::from_parts(parts, body)).await)
}

async fn budget_of(parts: &mut Parts, server: &Arc<Server>) -> (Service, String) {
    let matched = parts.extensions.get::<MatchedPath>().cloned();
    let route = matched.as_ref().map_or("", MatchedPath::as_str);
    if route.starts_with("/v1/queues/{queue}")
        && let Ok(NamedQueue { name, queue }) = NamedQueue::from_request_parts(parts, server).await
    {
        if route.ends_with("/messages/{id}") {
            return (Service::Lookup, name);
        }
        let backend = Arc::as_ptr(queue.backend()).addr();
        (Service::Broker { backend, needs_store: parts.headers.contains_key(IDEMPOTENCY_KEY) }, name)
    } else if route.starts_with("/v1/once/") {
        (Service::Once, parts.uri.path().split('/').nth(3).unwrap_or_default().to_owned())
    } else if route.starts_with("/v1/notifications") || route.starts_with("/v1/push/") {
        (Service::Push, route.to_owned())
    } else {
        (Service::Server, route.to_owned())
    }
}
