use sha2::{Digest, Sha256};

/// The first `bytes` of a SHA-256 of these parts, in hex. Such digests are stored, so the method may not change.
pub(crate) fn short_digest(parts: &[&[u8]], bytes: usize) -> String {
    let add = |digest: Sha256, part: &&[u8]| digest.chain_update((part.len() as u64).to_be_bytes()).chain_update(part);
    parts.iter().fold(Sha256::new(), add).finalize()[..bytes].iter().map(|byte| format!("{byte:02x}")).collect()
}
