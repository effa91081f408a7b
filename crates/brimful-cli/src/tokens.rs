//! The tokens that a server accepts, and what each may do.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::settings::{Scope, Settings};

/// Comparing digests hides a token's length too.
#[derive(Clone, Copy)]
pub struct TokenDigest([u8; 32]);

impl TokenDigest {
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }
}

struct Grant {
    digest: TokenDigest,
    can: Vec<Scope>,
    queues: Option<Vec<String>>,
}

/// What a request concerns.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    Queue(&'a str),
    /// The reply leaves out the queues that the token may not see.
    AnyQueue,
    /// Every queue, or something that belongs to none, such as `once` and push.
    Everything,
}

/// With none, the API asks for no token. A token that is listed twice has both grants.
#[derive(Default)]
pub struct Tokens(Vec<Grant>);

impl Tokens {
    pub fn of(settings: &Settings) -> Self {
        let grant = |token: &str, can, queues| Grant { digest: TokenDigest::of(token), can, queues };
        let scoped = settings.tokens.iter().map(|it| grant(&it.token, it.can.clone(), it.queues.clone()));
        Self(settings.token.iter().map(|token| grant(token, vec![Scope::Admin], None)).chain(scoped).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn knows(&self, token: TokenDigest) -> bool {
        self.grants(token).count() > 0
    }

    pub fn allows(&self, token: TokenDigest, scope: Scope, reach: Reach<'_>) -> bool {
        let reaches = |grant: &Grant| match (&grant.queues, reach) {
            (None, _) | (_, Reach::AnyQueue) => true,
            (Some(queues), Reach::Queue(name)) => queues.iter().any(|queue| queue == name),
            (Some(_), Reach::Everything) => false,
        };
        self.is_empty()
            || self.grants(token).any(|it| it.can.iter().any(|can| [scope, Scope::Admin].contains(can)) && reaches(it))
    }

    fn grants(&self, token: TokenDigest) -> impl Iterator<Item = &Grant> {
        self.0.iter().filter(move |grant| grant.digest.0.ct_eq(&token.0).into())
    }
}
