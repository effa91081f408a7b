//! Writes lists and strings in MessagePack, which a script reads in one step, however many values one argument has.

/// The markers whose lengths take 32 bits, so that a length can be filled in afterwards.
const STRING: u8 = 0xdb;
const LIST: u8 = 0xdd;
const LENGTH_BYTES: usize = 4;

#[derive(Default)]
pub(crate) struct Packer(pub Vec<u8>);

impl Packer {
    /// Starts a list of the next `length` values.
    pub fn list(&mut self, length: usize) -> &mut Self {
        self.0.push(LIST);
        self.0.extend((length as u32).to_be_bytes());
        self
    }

    pub fn string(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.string_from(|packer| packer.0.extend_from_slice(bytes.as_ref()))
    }

    /// A string of all that `write` adds.
    pub fn string_from(&mut self, write: impl FnOnce(&mut Self)) -> &mut Self {
        self.0.push(STRING);
        self.0.extend([0; LENGTH_BYTES]);
        let start = self.0.len();
        write(self);
        let length = (self.0.len() - start) as u32;
        self.0[start - LENGTH_BYTES..start].copy_from_slice(&length.to_be_bytes());
        self
    }

    pub fn strings<T: AsRef<[u8]>>(&mut self, strings: &[T]) -> &mut Self {
        strings.iter().fold(self.list(strings.len()), Self::string)
    }
}
