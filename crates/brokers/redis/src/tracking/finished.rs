//! Packs finished messages into the chunks that `scripts/tracking/finished.lua` describes, and reads one back.
//!
//! A packed message is `d` for done or `c` for cancelled, 1 if its result is cut, and its attempts. Then come its type,
//! key, result and progress, a count of headers, each header's name and value, and last its body. A number takes four
//! bytes, the highest first. Each text but the body follows its length, which is [`ABSENT`] if there is none.

use std::time::Duration;

use brimful_broker::tracking::Output;
use brimful_broker::{Content, MessageInfo, MessageState};
use bytes::{Buf, Bytes};

use crate::codec::{EntryId, parse_entry_id};
use crate::packing::Packer;
use crate::values::millis;

/// A chunk takes no more messages once it has this many bytes, since a lookup reads a whole chunk.
const CHUNK_BYTES: usize = 64 * 1024;
const ABSENT: u32 = u32::MAX;

pub(super) struct Finished<'a> {
    pub member: &'a str,
    /// Its entry, unless the side keys have the message.
    pub entry: Option<EntryId>,
    pub content: &'a Content,
    pub attempts: u32,
    /// `None` if it is cancelled.
    pub output: Option<&'a Output>,
}

impl Finished<'_> {
    pub fn size(&self) -> usize {
        let notes = self.output.into_iter().flat_map(|output| [&output.result, &output.progress]).flatten();
        self.content.size() + notes.map(Bytes::len).sum::<usize>()
    }

    fn pack(&self, bytes: &mut Vec<u8>) {
        let add = |bytes: &mut Vec<u8>, text: Option<&[u8]>| {
            bytes.extend(text.map_or(ABSENT, |text| text.len() as u32).to_be_bytes());
            bytes.extend_from_slice(text.unwrap_or_default());
        };
        let Content { message_type, key, headers, body } = self.content;
        bytes.push(if self.output.is_some() { b'd' } else { b'c' });
        bytes.push(self.output.is_some_and(|output| output.is_result_cut).into());
        bytes.extend(self.attempts.to_be_bytes());
        add(bytes, message_type.as_deref().map(str::as_bytes));
        add(bytes, key.as_deref().map(str::as_bytes));
        add(bytes, self.output.and_then(|output| output.result.as_deref()));
        add(bytes, self.output.and_then(|output| output.progress.as_deref()));
        bytes.extend((headers.len() as u32).to_be_bytes());
        for (name, value) in headers {
            add(bytes, Some(name.as_bytes()));
            add(bytes, Some(value.as_bytes()));
        }
        bytes.extend_from_slice(body);
    }
}

/// The millisecond in which a message was published, and its place within that. A delayed message's member is a time
/// in microseconds.
pub(super) fn position_of(member: &str) -> Option<EntryId> {
    let (first, sequence) = parse_entry_id(member)?;
    Some(if member.contains('-') { (first, sequence) } else { (first / 1000, first % 1000) })
}

/// This is the rule of `Finished.bucket_of` in the script.
fn bucket_of(member: &str) -> (u64, Option<u64>) {
    match position_of(member).unwrap_or_default() {
        (ms, ..10) => (ms / 10, None),
        (ms, sequence) => (ms, Some(sequence / 100)),
    }
}

/// The argument with which a script keeps these messages. If `apart` is given, it gets each chunk's values instead.
pub(super) fn pack_for_call(
    keep: Duration,
    messages: Vec<Finished<'_>>,
    mut apart: Option<&mut Vec<Packer>>,
) -> Vec<u8> {
    let mut messages: Vec<_> = messages.into_iter().map(|message| (bucket_of(message.member), message)).collect();
    messages.sort_by_key(|(bucket, _)| *bucket);
    let mut bytes = 0;
    let same_chunk = |(bucket, message): &(_, Finished<'_>), (next_bucket, _): &(_, Finished<'_>)| {
        bytes += message.size();
        let is_same = bucket == next_bucket && bytes < CHUNK_BYTES;
        bytes *= usize::from(is_same);
        is_same
    };
    let (chunks, mut packed) = (messages.chunk_by(same_chunk).collect::<Vec<_>>(), Packer::default());
    packed.list(1 + chunks.len()).string(millis(keep).to_string());
    for chunk in chunks {
        let (messages, mut values) = (chunk.iter().map(|(_, message)| message), Packer::default());
        describe_chunk(&mut packed, messages.clone());
        values.list(2 * messages.len());
        for message in messages {
            values.string(message.content.key.as_deref().unwrap_or_default());
            values.string_from(|Packer(bytes)| message.pack(bytes));
        }
        packed.string(if apart.is_some() { &[][..] } else { &values.0 });
        if let Some(apart) = &mut apart {
            apart.push(values);
        }
    }
    packed.0
}

/// Writes a chunk up to its values.
fn describe_chunk<'a>(packed: &mut Packer, messages: impl ExactSizeIterator<Item = &'a Finished<'a>> + Clone) {
    packed.list(5).string_from(|Packer(bytes)| {
        bytes.push(b',');
        for message in messages.clone() {
            bytes.extend_from_slice(message.member.as_bytes());
            bytes.push(b',');
        }
    });
    packed.list(messages.len());
    for message in messages.clone() {
        // Only a message that was delayed has an entry whose id is not its member.
        match message.entry.filter(|_| !message.member.contains('-')) {
            Some((ms, sequence)) => packed.string(format!("{ms}-{sequence}")),
            None => packed.string(message.member),
        };
    }
    let (ms, sequence) = messages.clone().filter_map(|message| message.entry).max().unwrap_or_default();
    let has_record = messages.clone().any(|message| message.entry.is_none());
    packed.string(format!("{ms}-{sequence}")).string(if has_record { "1" } else { "" });
}

/// Gives `None` if the bytes are not a packed message.
pub(super) fn unpack(id: String, mut packed: Bytes) -> Option<MessageInfo> {
    fn next(packed: &mut Bytes) -> Option<Option<Bytes>> {
        match packed.try_get_u32().ok()? {
            ABSENT => Some(None),
            length => (length as usize <= packed.len()).then(|| Some(packed.split_to(length as usize))),
        }
    }
    let text = |bytes: Bytes| String::from_utf8_lossy(&bytes).into_owned();
    let state = if packed.try_get_u8().ok()? == b'd' { MessageState::Done } else { MessageState::Cancelled };
    let (is_result_cut, attempts) = (packed.try_get_u8().ok()? == 1, packed.try_get_u32().ok()?);
    let [message_type, key] = [next(&mut packed)?, next(&mut packed)?].map(|bytes| bytes.map(|it| text(it).into()));
    let (result, progress, mut headers) = (next(&mut packed)?, next(&mut packed)?, Vec::new());
    for _ in 0..packed.try_get_u32().ok()? {
        headers.push((text(next(&mut packed)??), text(next(&mut packed)??)));
    }
    let mut message = MessageInfo::new(id, Content { message_type, key, headers, body: packed }, state);
    (message.attempts, message.is_result_cut) = (attempts, is_result_cut);
    (message.result, message.progress) = (result, progress);
    Some(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn a_message_comes_back_whole_and_one_cut_before_its_body_is_refused(
            key: Option<String>,
            headers in proptest::collection::vec((".{0,5}", ".{0,5}"), 0..3),
            body: Vec<u8>,
            attempts: u32,
            cut: usize,
        ) {
            let content = Content { message_type: None, key: key.clone().map(Into::into), headers, body: body.into() };
            let mut packed = Vec::new();
            Finished { member: "1-0", entry: None, content: &content, attempts, output: None }.pack(&mut packed);
            let message = unpack(String::new(), packed.clone().into()).unwrap();
            assert_eq!((message.key, message.attempts), (key, attempts));
            assert_eq!((&message.headers, &message.body), (&content.headers, &content.body));
            packed.truncate(cut % (packed.len() - content.body.len()));
            assert_eq!(unpack(String::new(), packed.into()), None);
        }
    }
}
