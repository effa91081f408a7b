//! Turns an import's bytes into checked messages, on a separate thread.

use std::io::{BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful::broker::FieldPath;
use brimful::{Message, Priority};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::MESSAGES_PER_CALL;
use super::values::{ReadError, Value, Values};
use crate::args::PublishOptions;

/// How far reading may run ahead of the broker.
const READ_AHEAD_BYTES: usize = 8 * 1024 * 1024;
const READ_BUFFER_BYTES: usize = 64 * 1024;

/// A message, and where it came from.
pub(super) struct Record {
    /// Which value of the file it is, from 1.
    pub number: u64,
    pub line: u64,
    pub message: Message,
    pub lacks_type: bool,
    pub lacks_key: bool,
    pub lacks_unique_key: bool,
    _permit: Option<OwnedSemaphorePermit>,
}

/// Where each message's type, keys, time and priority come from.
pub(super) struct MetadataOptions {
    fixed_type: Option<String>,
    type_field: FieldPath,
    key_field: Option<FieldPath>,
    unique_field: Option<FieldPath>,
    delay: Duration,
    at: Option<SystemTime>,
    priority: Priority,
}

impl MetadataOptions {
    pub fn new(options: PublishOptions, default_type_field: String) -> Self {
        Self {
            fixed_type: options.message_type,
            type_field: FieldPath::new(options.type_field.unwrap_or(default_type_field)),
            key_field: options.key_field.map(FieldPath::new),
            delay: options.delay.unwrap_or_default(),
            unique_field: options.unique_field.map(FieldPath::new),
            at: options.at,
            priority: options.priority,
        }
    }

    fn record(
        &self,
        number: u64,
        Value { line, text }: Value,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Record, ReadError> {
        let message_type = self.fixed_type.as_deref().map(Into::into).or_else(|| self.type_field.find(&text));
        let key = self.key_field.as_ref().map(|field| field.find(&text));
        let (lacks_type, lacks_key) = (message_type.is_none(), key == Some(None));
        let unique_key = self.unique_field.as_ref().map(|field| field.find(&text));
        let lacks_unique_key = unique_key == Some(None);
        let message = Message::new(text)
            .with_type(message_type.unwrap_or_default())
            .with_key(key.flatten().unwrap_or_default())
            .with_delay(self.delay)
            .with_unique_key(unique_key.flatten().unwrap_or_default())
            .with_priority(self.priority);
        let message = self.at.into_iter().fold(message, Message::with_due_at);
        message.check().map_err(|error| ReadError { line, problem: error.to_string() })?;
        Ok(Record { number, line, message, lacks_type, lacks_key, lacks_unique_key, _permit: permit })
    }
}

/// The thread ends when the input does, at its first error, or once the receiver is gone. It is not joined, because a
/// read from an idle pipe cannot be interrupted.
pub(super) fn read_in_background(
    input: impl Read + Send + 'static,
    metadata: MetadataOptions,
    skip: u64,
) -> mpsc::Receiver<Result<Record, ReadError>> {
    let (sender, receiver) = mpsc::channel(MESSAGES_PER_CALL);
    let (runtime, budget) = (Handle::current(), Arc::new(Semaphore::new(READ_AHEAD_BYTES)));
    std::thread::spawn(move || {
        let read_all = || {
            let mut values = Values::open(BufReader::with_capacity(READ_BUFFER_BYTES, crate::text::as_utf8(input)))?;
            let mut number = 0;
            while let Some(value) = values.next()? {
                number += 1;
                if number <= skip {
                    continue;
                }
                let permit = runtime.block_on(budget.clone().acquire_many_owned(value.text.len() as u32)).ok();
                if sender.blocking_send(Ok(metadata.record(number, value, permit)?)).is_err() {
                    break;
                }
            }
            Ok(())
        };
        if let Err(error) = read_all() {
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}
