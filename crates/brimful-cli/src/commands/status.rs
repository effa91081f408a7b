use std::io;
use std::time::Duration;

use brimful::{HeldBy, Queue};
use futures_util::{StreamExt, stream};
use indexmap::IndexSet;
use serde::Serialize;

use crate::brokers::Brokers;
use crate::error::{describe, is_usage_error};
use crate::settings::Settings;
use crate::terminal::{escape_controls, format_age, format_count, print_json, print_line, print_table};
use crate::text::count;
use crate::views::{Depths, Hold};

/// Enough that a silent broker's queues time out together, and too few to crowd a database.
const QUEUES_READ_AT_ONCE: usize = 16;

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    depths: Depths,
    /// `None` if the queue has no shared store, or the store does not answer.
    paused: Option<bool>,
    /// The types whose messages wait for a server that has a route for them.
    unrouted: Vec<String>,
    /// Why the store did not answer.
    store_error: Option<String>,
    #[serde(skip)]
    has_limits: bool,
}

/// A queue as far as it could be connected to.
struct Connected {
    name: String,
    queue: anyhow::Result<Queue>,
    with_store: anyhow::Result<Queue>,
}

pub async fn run(settings: &Settings, only: Option<String>, json: bool) -> anyhow::Result<()> {
    let mut brokers = Brokers::new(settings);
    if let Some(name) = only {
        let queue = Ok(brokers.existing_queue(&name).await?);
        let with_store = brokers.queue_with_store(&name).await;
        return match Status::read(settings, Connected { name, queue, with_store }).await {
            (_, Some(error)) => Err(error),
            (status, None) => Ok(if json { print_json(&status) } else { show_with_notes(&[status]) }?),
        };
    }
    let (all, error) = read_all(settings, &mut brokers).await;
    let has_answer = all.iter().any(|status| status.depths.error.is_none());
    let error = match error {
        Some(error) if !has_answer || is_usage_error(&error) => return Err(error),
        error => error,
    };
    let printed = match (json, all.is_empty()) {
        (true, _) => print_json(&all),
        (false, true) => print_line("There are no queues yet."),
        (false, false) => show_with_notes(&all),
    };
    error.map_or(Ok(printed?), |error| Err(error.context("not every queue could be read")))
}

/// Every queue, and the first error of a broker.
async fn read_all(settings: &Settings, brokers: &mut Brokers<'_>) -> (Vec<Status>, Option<anyhow::Error>) {
    let (names, listing_error) = match brokers.queue_names().await {
        Ok(names) => (names, None),
        Err(error) => (settings.queues.keys().cloned().collect(), Some(error)),
    };
    let mut connected = Vec::new();
    for name in names {
        let (queue, with_store) = (brokers.queue(&name).await, brokers.queue_with_store(&name).await);
        connected.push(Connected { name, queue, with_store });
    }
    let reading = stream::iter(connected).map(|queue| Status::read(settings, queue));
    let (all, errors): (_, Vec<_>) = reading.buffered(QUEUES_READ_AT_ONCE).unzip().await;
    (all, listing_error.or(errors.into_iter().flatten().next()))
}

impl Status {
    /// What the queue's broker and its store know, and the broker's error.
    async fn read(settings: &Settings, connected: Connected) -> (Self, Option<anyhow::Error>) {
        let Connected { name, queue, with_store } = connected;
        let own = settings.queue(&name);
        let of_broker = async {
            let queue = queue?;
            // A memory broker lives inside the server. This process has only an empty copy, so the depths are unknown.
            if !queue.capabilities().durable {
                return Ok(Depths::unknown(&name, &own.group, None));
            }
            anyhow::Ok(Depths::read(&name, &queue).await?)
        };
        let of_store = async {
            let Some(queue) = Some(with_store?).filter(Queue::has_shared_store) else { return Ok(None) };
            let (paused, unrouted) = tokio::join!(queue.is_paused(), queue.unrouted_types());
            anyhow::Ok(Some((paused?, unrouted.unwrap_or_default())))
        };
        let (depths, stored) = tokio::join!(of_broker, of_store);
        let (depths, error) = match depths {
            Ok(depths) => (depths, None),
            Err(error) => (Depths::unknown(&name, &own.group, Some(describe(&error))), Some(error)),
        };
        let store_error = stored.as_ref().err().map(describe);
        let (paused, unrouted) = stored.ok().flatten().unzip();
        let unrouted = unrouted.unwrap_or_default();
        (Self { depths, paused, unrouted, store_error, has_limits: own.has_limits() }, error)
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let (name, types) = (&self.depths.name, self.unrouted.join(", "));
        let paused = (self.paused == Some(true))
            .then(|| format!("{name}: paused. Resume it on the dashboard, or with POST /v1/queues/{name}/resume."));
        let unrouted = (!self.unrouted.is_empty())
            .then(|| format!("{name}: these types wait for a server that has a route for them: {types}"));
        let effect = if self.has_limits { "nothing under `limits` can start" } else { "a pause cannot be seen" };
        let of_store = self.store_error.as_ref().map(|error| format!("{name}: {effect} without the store: {error}"));
        // The store is usually the broker, so its error would only be repeated.
        let error = self.depths.error.as_ref().map(|error| format!("{name}: {error}")).or(of_store);
        error.into_iter().chain(paused).chain(unrouted)
    }
}

fn show_with_notes(all: &[Status]) -> io::Result<()> {
    show(&all.iter().map(|status| &status.depths).collect::<Vec<_>>())?;
    all.iter().flat_map(Status::notes).try_for_each(|note| print_line(escape_controls(&note)))
}

pub(super) fn show(all: &[&Depths]) -> io::Result<()> {
    let row = |depths: &&Depths| {
        let [ready, delayed, in_flight, dead] =
            [depths.ready, depths.delayed, depths.in_flight, depths.dead].map(format_count);
        let oldest = format_age(depths.oldest_age_seconds.map(Duration::from_secs_f64));
        [depths.name.clone(), depths.group.clone(), ready, delayed, in_flight, dead, oldest]
    };
    print_table(["QUEUE", "GROUP", ">READY", ">DELAYED", ">IN FLIGHT", ">DEAD", ">OLDEST"], all.iter().map(row))?;
    let waiting: Vec<_> = all.iter().flat_map(|depths| blocked_and_held(depths)).collect();
    if !waiting.is_empty() {
        print_line("")?;
        print_table(["QUEUE", "GROUP", ">OF THE READY", "ARE"], waiting)?;
    }
    let notes: IndexSet<_> = all.iter().flat_map(|depths| notes_on_group(depths)).collect();
    notes.iter().try_for_each(|note| print_line(escape_controls(note)))
}

fn blocked_and_held(depths: &Depths) -> impl Iterator<Item = [String; 4]> {
    let held = depths.holds.iter().map(|Hold { route, by, count }| {
        let state = match (route, by) {
            (Some(route), HeldBy::Breaker) => format!("held by the breaker of route {route}"),
            (Some(route), _) => format!("held by a limit of route {route}"),
            (None, HeldBy::Breaker) => "held while their keys are throttled".to_owned(),
            (None, _) => "held by a limit on their keys".to_owned(),
        };
        (*count, state)
    });
    let blocked =
        depths.blocked.filter(|count| *count > 0).map(|count| (count, "blocked behind their keys".to_owned()));
    held.chain(blocked).map(|(count, state)| [depths.name.clone(), depths.group.clone(), format_count(count), state])
}

fn notes_on_group(depths: &Depths) -> impl Iterator<Item = String> {
    let Depths { name, group, trim_held_by, lost_to_trimming, disagree_on_order, .. } = depths;
    let disagree = disagree_on_order.then(|| {
        format!("{name}: the servers of group {group} disagree on `ordered`. Order is kept; give them all the same.")
    });
    let holder = trim_held_by.as_ref().map(|holder| {
        format!("{name}: group {holder} is furthest behind, and holds trimming back. If it is abandoned, use `brimful group remove`.")
    });
    let lost = lost_to_trimming.filter(|lost| *lost > 0).map(|lost| {
        let lost = count(lost, "message");
        let causes = "On Redis that is someone's XTRIM or MAXLEN, and `trim: true` loses none; on Kafka, retention";
        format!("{name}: group {group} lost {lost} to trimming. {causes}.")
    });
    let paused = depths.paused_partitions.iter().map(move |why| format!("{name}: in group {group}, {why}."));
    [disagree, holder, lost].into_iter().flatten().chain(paused)
}
