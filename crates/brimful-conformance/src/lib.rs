//! The test suite that every Brimful broker must pass. Call [`suite!`] in a test file, with a [`Fixture`]:
//!
//! ```
//! use brimful_conformance::{Expectations, Fixture};
//!
//! # async fn connect_to_my_broker() -> brimful::Result<brimful::Broker> { unreachable!() }
//! fn fixture() -> Fixture {
//!     Fixture::new(connect_to_my_broker).expecting(Expectations { honours_max_bytes: false, ..Default::default() })
//! }
//!
//! brimful_conformance::suite!(fixture());
//! ```
//!
//! A case that needs something which the broker does not declare, such as groups, passes and prints "not applicable".
//! [`Expectations`] relaxes the rules that Brimful can work without.
//!
//! The cases run in real time. They check that nothing comes early, and never that something comes soon, so a busy
//! machine does not fail them.

#![warn(missing_docs)]

mod case;
// Only the macro's expansion names these.
#[doc(hidden)]
pub mod cases;
mod expectations;
mod fixture;
mod source;
mod suite;
mod tracked;

pub use self::expectations::Expectations;
pub use self::fixture::Fixture;
