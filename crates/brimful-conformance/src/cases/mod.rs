//! The cases, and how one is run.

pub mod acting;
pub mod consuming;
pub mod dead_letters;
pub mod groups;
pub mod key_batches;
pub mod key_limits;
pub mod leases;
pub mod looking;
pub mod messages;
pub mod order;
pub mod order_in_groups;
pub mod priorities;
pub mod results;
pub mod schedules;
pub mod set_aside;
pub mod turns;
pub mod unique;

use std::rc::Rc;
use std::time::Duration;

use crate::case::Case;
use crate::fixture::Fixture;

/// Only a case that hangs takes this long, even on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(240);

/// Runs one case, with a new runtime and a new queue.
pub fn run(fixture: impl FnOnce() -> Fixture, case: impl AsyncFnOnce(Case)) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (fixture, name) = (Rc::new(fixture()), format!("conformance-{:016x}", fastrand::u64(..)));
        let whole = async { case(Case::connect(fixture.clone(), name).await).await };
        tokio::time::timeout(TIMEOUT, whole).await.expect("the case hung");
    });
}
