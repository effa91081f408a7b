//! Workers: processes of the user's that connect by WebSocket, and are handed the messages of `worker: true` routes.
//!
//! Each queue has a [`Pool`] of them, which outlives reloads. The pool tells the engine how much its workers can take, so
//! the engine starts a run only when a worker has credit for it. The route's handler hands the run to that worker, and
//! returns when the worker has reported its end, or its connection is gone.

mod capacities;
mod connection;
mod pool;
mod protocol;
mod route;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::connection::serve_worker;
pub use self::pool::Pool;
pub use self::protocol::PROTOCOL_VERSION;
pub use self::route::add_worker_routes;
pub use self::worker::WorkerView;

/// Bounds the memory of frames that are arriving, and the search for a run's worker.
pub const MAX_WORKERS: usize = 1000;

/// Every queue's pool. Clones share them.
#[derive(Clone)]
pub struct Workers {
    pools: Arc<Mutex<HashMap<String, Arc<Pool>>>>,
    places: Arc<Semaphore>,
}

impl Default for Workers {
    fn default() -> Self {
        Self { pools: Arc::default(), places: Arc::new(Semaphore::new(MAX_WORKERS)) }
    }
}

impl Workers {
    /// `queue` must be a name from the settings, since a pool is never removed.
    pub fn pool(&self, queue: &str) -> Arc<Pool> {
        self.pools.lock().entry(queue.to_owned()).or_insert_with(|| Arc::new(Pool::new(queue))).clone()
    }

    /// Room for one more connection, until the permit is dropped.
    pub fn reserve(&self) -> Option<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_owned().ok()
    }
}
