//! Depths, dead letters and groups. Nothing here creates a topic or a group.

use std::time::Duration;

use brimful_broker::shared::polling::poll_until;
use brimful_broker::{
    Address, DeadLetterPage, Error, ErrorKind, Inspector, Member, Result, Selection, Stats, async_trait,
};
use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::backend::Kafka;
use crate::client::blocking;
use crate::cluster::Cluster;
use crate::dead_letters::Removal;
use crate::progress::{Progress, unix_time};
use crate::topics::dead_letter_topic;

const IDLE_POLL: Duration = Duration::from_millis(100);
/// Depths do not wait longer than this for the dead letters to be counted. The count goes on at the next call.
const DEAD_COUNT_WAIT: Duration = Duration::from_secs(5);
/// Each group's offsets take a connection of their own.
const GROUPS_AT_ONCE: usize = 8;

#[async_trait]
impl Inspector for Kafka {
    async fn stats(&self, address: &Address) -> Result<Stats> {
        // This user may have no right to read the dead-letter topic.
        let dead = async {
            dead_letter_topic(address).ok()??;
            let letters = tokio::time::timeout(DEAD_COUNT_WAIT, self.open_dead_letters(address)).await.ok()?.ok()?;
            Some(letters.map_or(0, |letters| letters.count()))
        };
        let (stats, dead) = tokio::join!(self.lag(address), dead);
        let mut stats = stats?;
        stats.dead = dead;
        Ok(stats)
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        let is_idle = |stats: Stats| [stats.ready, stats.delayed, stats.in_flight] == [Some(0); 3];
        poll_until(IDLE_POLL, || async { self.lag(address).await.map(is_idle) }).await
    }

    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        match self.open_dead_letters(address).await? {
            Some(letters) => letters.page(address, limit, after).await,
            None => Ok(DeadLetterPage::default()),
        }
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, Removal::Redrive { body: None }).await
    }

    async fn redrive_with_body(&self, address: &Address, id: &str, body: Bytes) -> Result<bool> {
        Ok(self.remove_dead(address, Selection::ids([id]), Removal::Redrive { body: Some(body) }).await? > 0)
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, Removal::Delete).await
    }

    /// Kafka does not say which groups read a topic, so each group is asked for its offsets.
    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        if let Some(topic) = dead_letter_topic(address)? {
            self.topics.find(address, &topic).await?;
        }
        let Some(partitions) = self.topics.find(address, &address.queue).await? else { return Ok(Vec::new()) };
        let cluster = self.cluster.clone();
        let list = move || {
            let listed = cluster.groups(None)?;
            // A user who may describe the cluster is also told of groups that it may not read, but not of their states.
            let readable = listed.groups().iter().filter(|group| !group.state().is_empty());
            Ok(readable.map(|group| group.name().to_owned()).collect())
        };
        let all: Vec<String> = blocking(list).await?;
        let asks = stream::iter(all).map(|group| {
            let (cluster, topic, partitions) = (self.cluster.clone(), address.queue.clone(), partitions.clone());
            blocking(move || Ok((!cluster.commits(&group, &topic, &partitions)?.is_empty()).then_some(group)))
        });
        let found: Vec<_> = asks.buffer_unordered(GROUPS_AT_ONCE).try_collect().await?;
        let mut names: Vec<_> = found.into_iter().flatten().collect();
        names.sort();
        Ok(names)
    }

    async fn remove_group(&self, Address { queue, group, .. }: &Address) -> Result<bool> {
        let command = format!("kafka-consumer-groups.sh --delete-offsets --group {group} --topic {queue}");
        let problem = format!("a Kafka group may also read other topics; stop its consumers, and run `{command}`");
        Err(Error::new(ErrorKind::Unsupported, problem))
    }

    async fn assignment(&self, address: &Address) -> Result<Option<Vec<Member>>> {
        let (cluster, address) = (self.cluster.clone(), address.clone());
        blocking(move || {
            let (list, mut members) = (cluster.groups(Some(&address.group))?, Vec::new());
            for member in list.groups().iter().flat_map(|group| group.members()) {
                let partitions = member.assignment().and_then(|bytes| assigned(bytes, &address.queue));
                members.push(Member::new(member.client_id().to_owned(), partitions.unwrap_or_default()));
            }
            members.sort_by(|one, other| one.name.cmp(&other.name));
            Ok(Some(members))
        })
        .await
    }
}

impl Kafka {
    async fn lag(&self, address: &Address) -> Result<Stats> {
        let partitions = self.topics.find(address, &address.queue).await?.unwrap_or_default();
        let (cluster, address) = (self.cluster.clone(), address.clone());
        blocking(move || lag(&cluster, &address, &partitions)).await
    }

    async fn remove_dead(&self, address: &Address, which: Selection, how: Removal) -> Result<u64> {
        let Some(letters) = self.open_dead_letters(address).await? else { return Ok(0) };
        if matches!(how, Removal::Redrive { .. }) && self.topics.is_compacted(&address.queue).await? {
            let problem =
                format!("topic {:?} is compacted, so a redrive would replace a key's latest value", address.queue);
            let remedy = "publish the value that the key should have, and delete the dead letter";
            return Err(Error::new(ErrorKind::Unsupported, format!("{problem}; {remedy}")));
        }
        letters.remove(address, which, how, &self.producer).await
    }
}

/// The group's lag, less what its commits say has finished.
fn lag(cluster: &Cluster, Address { queue, group, .. }: &Address, partitions: &[i32]) -> Result<Stats> {
    let (mut stats, now) = (Stats::default(), unix_time().as_secs());
    let [mut unfinished, mut delayed, mut in_flight, mut lost] = [0; 4];
    if !partitions.is_empty() {
        // The ends are read last, so that no commit is beyond them.
        let commits = cluster.commits(group, queue, partitions)?;
        for (number, held) in cluster.ranges(queue, partitions)? {
            let mut progress = match commits.get(&number) {
                Some(commit) => Progress::decode(commit)?.unwrap_or(Progress::at(commit.offset)),
                None => Progress::at(held.start),
            };
            stats.paused_partitions.extend(progress.pause.map(|pause| pause.explain(number, progress.offset)));
            if progress.end() > held.end {
                progress = Progress { lost: progress.lost, ..Progress::at(held.start) };
            }
            let progress = progress.skip_to(held.start);
            unfinished += progress.count(held.end, |_| true);
            in_flight += progress.count(held.end, |state| state.is_leased);
            delayed += progress.count(held.end, |state| !state.is_leased && state.due_at > now);
            lost += progress.lost;
        }
    }
    [stats.ready, stats.delayed, stats.in_flight, stats.lost_to_trimming] =
        [unfinished - delayed - in_flight, delayed, in_flight, lost].map(Some);
    Ok(stats)
}

/// Reads an assignment in Kafka's consumer protocol: a version, and then each topic's name and partitions.
fn assigned(mut bytes: &[u8], topic: &str) -> Option<Vec<usize>> {
    bytes.try_get_i16().ok()?;
    for _ in 0..bytes.try_get_u32().ok()? {
        let length = bytes.try_get_u16().ok()?.into();
        let name = bytes.split_off(..length)?;
        let count = bytes.try_get_u32().ok()?;
        let numbers = (0..count).map(|_| bytes.try_get_u32().ok().map(|number| number as usize));
        let mut numbers = numbers.collect::<Option<Vec<_>>>()?;
        if name == topic.as_bytes() {
            numbers.sort_unstable();
            return Some(numbers);
        }
    }
    None
}
