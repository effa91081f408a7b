//! Chooses each message's route by its type, and calls it.

use std::cmp::Reverse;
use std::future::ready;
use std::sync::Arc;

use brimful_broker::{Delivery, Error, Result, without_byte_order_mark};
use rustc_hash::FxHashMap;
use serde::de::IgnoredAny;

use super::context::{Context, Routed, Shared};
use super::failure::{Failure, Next, catch_panic};
use super::routes::{Layer, Routes};
use super::{Answer, Route};
use crate::engine::policy::Policy;
use crate::incident::IncidentKind;
use crate::queue::Queue;

/// The type under which the fallback route is registered.
pub(crate) const FALLBACK: &str = "*";

#[derive(Default)]
pub(crate) struct RouterBuilder {
    pub routes: Vec<(String, Route)>,
    /// Each alias, and the type that it stands for.
    pub aliases: Vec<(String, String)>,
    pub layers: Vec<Layer>,
}

impl RouterBuilder {
    /// For each type, the index of its route in `routes`.
    pub fn routes_by_type(&self) -> Result<FxHashMap<String, usize>> {
        if self.routes.is_empty() {
            return Err(Error::settings("the consumer has no handler; add one with `on` or `fallback`"));
        }
        let mut by_type = FxHashMap::default();
        let aliased = self.aliases.iter().map(|(alias, target)| {
            let index = self.routes.iter().position(|(message_type, _)| message_type == target);
            let missing = || Error::settings(format!("alias {alias:?} stands for {target:?}, which has no handler"));
            index.map(|index| (alias, index)).ok_or_else(missing)
        });
        for named in self.routes.iter().enumerate().map(|(index, (name, _))| Ok((name, index))).chain(aliased) {
            let (message_type, index) = named?;
            if by_type.insert(message_type.clone(), index).is_some() {
                return Err(Error::settings(format!("type {message_type:?} has two handlers; keep one")));
            }
        }
        Ok(by_type)
    }

    pub fn build(self, queue: Queue, policy: &Policy) -> Result<Router> {
        let by_type = self.routes_by_type()?;
        let names = self.routes.iter().map(|(name, _)| name.as_str().into()).collect();
        let routes: Arc<[Route]> = self.routes.into_iter().map(|(_, route)| route).collect();
        let table = routes.clone();
        let bare = Routes::new(move |cx| match cx.routed.route.and_then(|index| table.get(index)) {
            Some(Route::Single(_, call)) => call(cx),
            _ => Box::pin(ready(Err(Failure::retry("a layer passed on another consumer's message")))),
        });
        let singles = self.layers.into_iter().fold(bare, |inner, layer| layer(inner));
        let prefix_of = |(name, route): (&String, &usize)| Some((name.strip_suffix('*')?.to_owned(), *route));
        let mut by_prefix: Vec<_> = by_type.iter().filter_map(prefix_of).collect();
        by_prefix.sort_unstable_by_key(|(prefix, _)| Reverse(prefix.len()));
        let timeouts = policy.routes.iter().map(|route| route.timeout).chain([policy.timeout]);
        let (has_tracking, keeps_result) = (policy.has_tracking, policy.keeps_finished);
        let share =
            |timeout| Arc::new(Shared { queue: queue.address.queue.clone(), timeout, has_tracking, keeps_result });
        let shared = timeouts.map(share).collect();
        Ok(Router {
            fallback: by_type.get(FALLBACK).copied(),
            by_prefix,
            shared,
            by_type,
            names,
            routes,
            singles,
            queue,
        })
    }
}

pub(crate) struct Router {
    queue: Queue,
    by_type: FxHashMap<String, usize>,
    /// The routes whose types end in `*`, longest prefix first.
    by_prefix: Vec<(String, usize)>,
    fallback: Option<usize>,
    /// By route, and last for a message without one.
    shared: Vec<Arc<Shared>>,
    names: Vec<Arc<str>>,
    routes: Arc<[Route]>,
    singles: Routes,
}

impl Router {
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// The type that each route was registered for.
    pub fn names(&self) -> &[Arc<str>] {
        &self.names
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The type is the message's own, else a header's value, else a field of the body.
    pub fn route(&self, mut delivery: Delivery) -> Arc<Routed> {
        let content = &mut delivery.content;
        if content.message_type.is_none() {
            content.message_type = self.queue.address.read_type(&content.headers, &content.body);
        }
        let route = content.message_type.as_deref().map_or(self.fallback, |message_type| self.route_of(message_type));
        Arc::new(Routed::new(delivery, self.shared[route.unwrap_or(self.routes.len())].clone(), route))
    }

    /// An exact name wins, and then the longest prefix. The fallback's prefix is empty.
    fn route_of(&self, message_type: &str) -> Option<usize> {
        let by_prefix = || self.by_prefix.iter().find(|(prefix, _)| message_type.starts_with(prefix)).map(|it| &it.1);
        self.by_type.get(message_type).or_else(by_prefix).copied()
    }

    pub fn unrouted(&self, cx: &Context) -> Failure {
        let reason = match cx.message_type() {
            Some(message_type) => format!("no route takes type {message_type:?}; add one, or a \"*\" route"),
            None => {
                let (header, field) = (&self.queue.address.type_header, &self.queue.address.type_field);
                let problem = match serde_json::from_slice::<IgnoredAny>(without_byte_order_mark(cx.body())) {
                    Ok(_) => format!("in header {header:?} or in field \"{field}\""),
                    Err(error) => format!("in header {header:?}, and its body is not JSON ({error})"),
                };
                format!("the message has no type, {problem}; set one, or add a \"*\" route")
            }
        };
        Failure::new(IncidentKind::Unrouted, Next::Never, reason)
    }

    pub async fn call(&self, cx: Context) -> Answer {
        catch_panic(async { self.singles.run(cx).await }).await
    }
}
