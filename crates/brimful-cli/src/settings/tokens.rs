//! `server.tokens`: tokens that may do only some things, on some queues.

use super::file;
use super::value::{self, LineError, Text, ValueReader, error_at};

/// What a token may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Publish,
    Read,
    Work,
    /// Every action, and the other three.
    Admin,
}

impl Scope {
    const ALL: [Self; 4] = [Self::Publish, Self::Read, Self::Work, Self::Admin];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Read => "read",
            Self::Work => "work",
            Self::Admin => "admin",
        }
    }
}

#[derive(Clone)]
pub struct TokenSettings {
    pub token: String,
    pub can: Vec<Scope>,
    /// By their names in the settings. `None` is every queue, and all that belongs to no queue.
    pub queues: Option<Vec<String>>,
}

impl TokenSettings {
    pub(super) fn resolve(file: &file::Token, known: &[&str], values: &ValueReader<'_>) -> Result<Self, LineError> {
        let token = values.read("token", &file.token, value::token)?;
        let scope =
            |text: &Text| values.read("can", text, value::one_of(Scope::ALL.map(|scope| (scope.as_str(), scope))));
        let can: Vec<_> = file.can.iter().flatten().map(scope).collect::<Result<_, _>>()?;
        let queue = |text: &Text| {
            let name = values.read("queues", text, value::name("queue"))?;
            if !known.contains(&name.as_str()) {
                values.warn(
                    text,
                    format!("a token names the queue {:?}, which is not under `queues`", crate::redact::name(&name)),
                );
            }
            Ok(name)
        };
        let queues =
            file.queues.as_ref().map(|names| names.iter().map(queue).collect::<Result<Vec<_>, _>>()).transpose()?;
        let problems = [
            (token.is_empty(), "`token` is empty; give it a value, or remove the entry"),
            (can.is_empty(), "a token needs `can`, with any of publish, read, work and admin, as in `can: [publish]`"),
            (
                queues.as_ref().is_some_and(Vec::is_empty),
                "a token's `queues` is empty; name some, or remove the key for all",
            ),
        ];
        match problems.into_iter().find(|(applies, _)| *applies) {
            Some((_, problem)) => Err(error_at(&file.token, problem)),
            None => Ok(Self { token, can, queues }),
        }
    }
}
