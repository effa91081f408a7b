//! The state of a running server, which the API, the dashboard and the metrics read, and a reload changes.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use brimful::{DrainReport, ErrorKind, Queue, Scheduler, Stats, Subscription};
use brimful_push::{Notifications, Sending};
use futures_util::future::{join_all, try_join_all};
use indexmap::map::Entry;
use indexmap::{IndexMap, IndexSet};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::creators::Creator;
use crate::fleet::Fleet;
use crate::monitor::{Monitor, Reading};
use crate::schedules::QueueSchedule;
use crate::settings::QueueSettings;
use crate::tokens::Tokens;
use crate::workers::Workers;

pub struct Server {
    /// Random, and new at each start.
    pub id: u64,
    pub reloadable: RwLock<Reloadable>,
    pub push: Option<Push>,
    pub monitor: Monitor,
    /// The calls of a `once` that are waiting or creating.
    pub once_calls: TaskTracker,
    pub stopping: CancellationToken,
}

/// What a reload can change. Everything goes by its name in the settings.
#[derive(Default)]
pub struct Reloadable {
    pub tokens: Arc<Tokens>,
    pub queues: Arc<IndexMap<String, Queue>>,
    pub creators: Arc<IndexMap<String, Arc<Creator>>>,
    pub schedules: Arc<IndexMap<String, QueueSchedule>>,
    /// Those of the schedules that this server is running.
    pub schedulers: IndexMap<String, Scheduler>,
    /// Those of the queues that have routes. A subscription stays here while a reload drains it, so that a shutdown
    /// waits for it too.
    pub subscriptions: IndexMap<String, Arc<Subscription>>,
    /// The queues that a reload is draining or starting.
    pub changing: HashSet<String>,
    /// The queues that have routes, and whose consumers a reload has yet to start.
    pub unstarted: IndexSet<String>,
    /// The queues that are paused in this process alone.
    pub paused: HashSet<String>,
    pub workers: Workers,
    pub fleet: Arc<Fleet>,
}

impl Reloadable {
    /// Takes a subscription that was started paused, and lets it consume unless its queue is paused.
    pub fn insert(&mut self, name: &str, subscription: Subscription, settings: &QueueSettings) {
        let subscription = Arc::new(subscription);
        self.workers.pool(name).attach(&subscription, settings);
        if !self.paused.contains(name) {
            subscription.resume();
        }
        self.unstarted.shift_remove(name);
        self.subscriptions.insert(name.to_owned(), subscription);
    }

    /// Starts the schedules that are not running. They have been checked, so none should fail.
    pub fn start_schedules(&mut self) {
        for (name, QueueSchedule { schedule, queue, queue_name, .. }) in self.schedules.iter() {
            if let Entry::Vacant(entry) = self.schedulers.entry(name.clone()) {
                match queue.start_schedule(schedule.clone()).map(|scheduler| entry.insert(scheduler)) {
                    Ok(_) => tracing::info!(schedule = name, queue = queue_name, "scheduling"),
                    Err(error) => tracing::error!("{error}"),
                }
            }
        }
    }

    /// Pauses or resumes a queue in this process. False if it has no routes.
    pub fn set_paused(&mut self, name: &str, is_paused: bool) -> bool {
        let subscription = self.subscriptions.get(name);
        if subscription.is_none() && !self.unstarted.contains(name) {
            return false;
        }
        if is_paused {
            self.paused.insert(name.to_owned());
            subscription.inspect(|it| it.pause());
        } else {
            self.paused.remove(name);
            subscription.inspect(|it| it.resume());
        }
        true
    }
}

pub struct Push {
    pub store: Notifications,
    pub sending: Sending,
}

/// A subscription that stays valid if a reload replaces it.
pub enum SubscriptionRef<'a> {
    Queue(Arc<Subscription>),
    Push(&'a Subscription),
}

impl Deref for SubscriptionRef<'_> {
    type Target = Subscription;

    fn deref(&self) -> &Subscription {
        match self {
            Self::Queue(subscription) => subscription,
            Self::Push(subscription) => subscription,
        }
    }
}

impl Server {
    /// Every queue of the settings.
    pub fn queues(&self) -> Arc<IndexMap<String, Queue>> {
        self.reloadable.read().queues.clone()
    }

    pub fn fleet(&self) -> Arc<Fleet> {
        self.reloadable.read().fleet.clone()
    }

    pub fn tokens(&self) -> Arc<Tokens> {
        self.reloadable.read().tokens.clone()
    }

    pub fn schedules(&self) -> Arc<IndexMap<String, QueueSchedule>> {
        self.reloadable.read().schedules.clone()
    }

    pub fn creators(&self) -> Arc<IndexMap<String, Arc<Creator>>> {
        self.reloadable.read().creators.clone()
    }

    pub fn workers(&self) -> Workers {
        self.reloadable.read().workers.clone()
    }

    /// Each queue's subscription, and then the push sender's, by name.
    pub fn consumers(&self) -> Vec<(String, SubscriptionRef<'_>)> {
        let reloadable = self.reloadable.read();
        let of_queues =
            reloadable.subscriptions.iter().map(|(name, it)| (name.clone(), SubscriptionRef::Queue(it.clone())));
        let of_push = self.push_subscription().map(|it| (it.queue().name().to_owned(), SubscriptionRef::Push(it)));
        of_queues.chain(of_push).collect()
    }

    /// The consumers that should be consuming and are not. A reload is no reason to take a server out of service.
    pub fn unready_consumers(&self) -> Vec<String> {
        let reloadable = self.reloadable.read();
        let of_queues = reloadable.subscriptions.iter().map(|(name, it)| (name.as_str(), &**it));
        let all = of_queues.chain(self.push_subscription().map(|push| (push.queue().name(), push)));
        let inactive = all.filter(|(_, it)| !it.is_active() && !it.is_paused()).map(|(name, _)| name);
        let unready = inactive.chain(reloadable.unstarted.iter().map(String::as_str));
        unready.filter(|name| !reloadable.changing.contains(*name)).map(str::to_owned).collect()
    }

    /// The queues of the settings, and then the push sender's queue.
    pub fn monitored_queues(&self) -> Vec<(String, Queue)> {
        let of_push = self.push_subscription().map(|push| (push.queue().name().to_owned(), push.queue().clone()));
        self.queues().iter().map(|(name, queue)| (name.clone(), queue.clone())).chain(of_push).collect()
    }

    pub fn subscription(&self, queue: &str) -> Option<SubscriptionRef<'_>> {
        let of_queue = self.reloadable.read().subscriptions.get(queue).cloned().map(SubscriptionRef::Queue);
        of_queue.or_else(|| self.push_subscription().filter(|it| it.queue().name() == queue).map(SubscriptionRef::Push))
    }

    /// The depths of one of [`Self::monitored_queues`]. The push sender's come from the store of notifications.
    pub async fn depths(&self, name: &str, queue: &Queue, timeout: Duration) -> Reading<Stats> {
        let is_push = matches!(self.subscription(name), Some(SubscriptionRef::Push(_)));
        let notifications = self.push.as_ref().filter(|_| is_push).map(|push| &push.store);
        let read = || {
            let (notifications, queue) = (notifications.cloned(), queue.clone());
            async move {
                match notifications {
                    Some(notifications) => notifications.stats().await,
                    None => queue.stats().await,
                }
            }
        };
        self.monitor.depths.get(name, read, timeout).await
    }

    fn push_subscription(&self) -> Option<&Subscription> {
        self.push.as_ref().map(|push| push.sending.subscription())
    }

    /// Waits for the queues and then for push, since a queue's messages can add notifications.
    pub async fn wait_idle(&self) -> brimful::Result<()> {
        let subscriptions: Vec<_> = self.reloadable.read().subscriptions.values().cloned().collect();
        wait_all_idle(&subscriptions).await?;
        match &self.push {
            Some(push) => push.sending.wait_idle().await,
            None => Ok(()),
        }
    }

    pub async fn drain(&self, timeout: Duration) -> DrainReport {
        let reports = join_all(self.consumers().iter().map(|(_, subscription)| subscription.drain(timeout))).await;
        reports.into_iter().sum()
    }

    pub async fn cancel(&self) {
        join_all(self.consumers().iter().map(|(_, subscription)| subscription.cancel())).await;
    }
}

/// As [`brimful::SubscriptionSet::wait_idle`], for subscriptions that are shared.
async fn wait_all_idle(subscriptions: &[Arc<Subscription>]) -> brimful::Result<()> {
    let received = || subscriptions.iter().map(|subscription| subscription.counts().received).sum::<u64>();
    let mut before_last_round = None;
    // The first round lets every handler finish. A second with nothing received shows that none of them published.
    loop {
        let before = received();
        let round = subscriptions.iter().map(|subscription| async move {
            match subscription.wait_idle().await {
                Err(error) if error.kind() != ErrorKind::Stranded => Err(error),
                // Stranded messages are reported only once the other queues have finished.
                idle_or_stranded => Ok(idle_or_stranded),
            }
        });
        try_join_all(round).await?.into_iter().collect::<brimful::Result<()>>()?;
        if before_last_round == Some(received()) {
            return Ok(());
        }
        before_last_round = Some(before);
    }
}
