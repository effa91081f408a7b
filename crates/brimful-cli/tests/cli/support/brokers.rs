//! Runs one case on several brokers.

use std::any::Any;

use brimful_testbed::{Postgres, Redis};

use super::Project;

/// A broker's URL, and its server if it has one.
pub struct Broker {
    pub url: String,
    _server: Option<Box<dyn Any>>,
}

impl Broker {
    pub fn memory() -> Self {
        Self { url: "memory://".to_owned(), _server: None }
    }

    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite://{}/queues.db", folder.path().display()), _server: Some(Box::new(folder)) }
    }

    pub fn postgres() -> Self {
        let database = Postgres::database();
        Self { url: database.url(), _server: Some(Box::new(database)) }
    }

    pub fn redis_stream() -> Self {
        let redis = Redis::start();
        Self { url: redis.url(), _server: Some(Box::new(redis)) }
    }

    pub fn redis_list() -> Self {
        let stream = Self::redis_stream();
        Self { url: stream.url + "?type=list", ..stream }
    }

    /// A project whose queue `q` is on this broker.
    pub fn project(&self, settings: &str) -> Project {
        Project::with_queue(&format!("broker: '{}', {settings}", self.url))
    }
}

/// Makes a module of tests for each broker, in which each case is given a new [`Broker`].
macro_rules! on_brokers {
    ([$($broker:ident),*] $cases:tt) => { $(on_brokers!(@one $broker $cases);)* };
    (@one $broker:ident [$($case:ident,)*]) => {
        mod $broker {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $case() {
                super::$case(&crate::support::Broker::$broker()).await;
            }
        )*}
    };
}
pub(crate) use on_brokers;
