//! Reads the columns of the type `brimful.message_info`.

use brimful_broker::shared::ids::Ids;
use brimful_broker::{MessageInfo, Result, WaitsFor};
use bytes::Bytes;
use tokio_postgres::Row;

use crate::rows::column;
use crate::{content, labels};

/// `None` if the row has no message.
pub(super) fn read(ids: &Ids, row: &Row) -> Result<Option<MessageInfo>> {
    let id = |name: &str| {
        column::<Option<i64>>(row, name).map(|number| number.map(|number| ids.id(number.cast_unsigned()).to_string()))
    };
    let bytes = |name: &str| column::<Option<&[u8]>>(row, name).map(|bytes| bytes.map(Bytes::copy_from_slice));
    let Some(own_id) = id("number")? else { return Ok(None) };
    let (content, _) =
        content::read(column(row, "type")?, column(row, "key")?, column(row, "headers")?, column(row, "body")?);
    let mut message = MessageInfo::new(own_id, content, column::<&str>(row, "state")?.parse()?);
    message.attempts = column::<i32>(row, "attempts")?.cast_unsigned();
    message.published_at = column(row, "published_at")?;
    message.due_at = column(row, "due_at")?;
    message.finished_at = column(row, "finished_at")?;
    message.last_error = column(row, "last_error")?;
    message.progress = bytes("progress")?;
    message.result = bytes("result")?;
    message.is_result_cut = column(row, "is_result_cut")?;
    message.waits_for = match column::<Option<&str>>(row, "waits_for")? {
        None => None,
        Some("key") => Some(WaitsFor::Key { behind: id("behind")? }),
        Some("slot") => Some(WaitsFor::Slot),
        Some("consumer") => Some(WaitsFor::Consumer),
        Some(cause) => {
            let route = column::<Option<&[u8]>>(row, "label")?.and_then(labels::read);
            Some(WaitsFor::Hold { route, by: labels::held_by(cause) })
        }
    };
    Ok(Some(message))
}
