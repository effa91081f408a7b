//! Mends what lapin would refuse in RabbitMQ's frames: bytes in short strings, and tables that are nested too deep.
//!
//! A producer may put any bytes in a routing key, a property or a header's name. lapin ends the connection if one is not
//! UTF-8, and cannot send one with a NUL. Each new connection would meet that message again, until the queue's delivery limit
//! dropped it with all that was prefetched beside it. So each such byte becomes a letter before lapin sees it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A frame starts with its type, its channel and its size, and ends with one more byte.
const HEAD_BYTES: usize = 7;
const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
/// lapin refuses a larger frame.
const MAX_FRAME_BYTES: usize = 16 * 1024 * 1024;
/// It also refuses tables and lists that are nested twice as deep. So from here on they become bytes, which have the same layout.
const MAX_DEPTH: usize = 32;
/// The class and the method of `basic.deliver` and of `basic.get-ok`.
const DELIVER: [u8; 4] = [0, 60, 0, 60];
const GET_OK: [u8; 4] = [0, 60, 0, 71];
/// Many letters, so that ids which differed still do.
const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/// A socket whose reads give whole, mended frames.
pub(crate) struct Mended<S> {
    socket: S,
    buffer: BytesMut,
    /// How much of the buffer may be read.
    mended: usize,
    /// After something that is no frame, all is passed on for lapin to refuse.
    is_garbled: bool,
}

impl<S> Mended<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, buffer: BytesMut::new(), mended: 0, is_garbled: false }
    }

    fn mend_whole_frames(&mut self) {
        while !self.is_garbled
            && let Some((&mut [kind, _, _, a, b, c, d], rest)) = self.buffer[self.mended..].split_first_chunk_mut()
        {
            let size = u32::from_be_bytes([a, b, c, d]) as usize;
            self.is_garbled = size > MAX_FRAME_BYTES || ![METHOD, CONTENT_HEADER, BODY, HEARTBEAT].contains(&kind);
            if rest.len() <= size {
                break;
            }
            let mut payload = Cursor(&mut rest[..size]);
            match kind {
                METHOD => payload.method(),
                CONTENT_HEADER => payload.content_header(),
                _ => None,
            };
            self.mended += HEAD_BYTES + size + 1;
        }
        if self.is_garbled {
            self.mended = self.buffer.len();
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Mended<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.mended == 0 {
            // The caller's room serves for the read itself.
            let mut read = ReadBuf::new(out.initialize_unfilled());
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            self.buffer.extend_from_slice(read.filled());
            self.mend_whole_frames();
        }
        let count = self.mended.min(out.remaining());
        out.put_slice(&self.buffer[..count]);
        self.buffer.advance(count);
        self.mended -= count;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Mended<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// Walks a frame's payload. A method gives `None` where there is nothing more that it can read.
struct Cursor<'a>(&'a mut [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize) -> Option<&'a mut [u8]> {
        self.0.split_off_mut(..count)
    }

    fn skip(&mut self, count: usize) -> Option<()> {
        self.take(count).map(drop)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        (&*self.take(N)?).try_into().ok()
    }

    /// What follows a length of four bytes.
    fn long(&mut self) -> Option<Self> {
        let length = u32::from_be_bytes(self.array()?);
        self.take(length as usize).map(Cursor)
    }

    fn short_string(&mut self) -> Option<()> {
        let [length] = self.array()?;
        let text = self.take(length.into())?;
        while let Some(at) = str::from_utf8(text).map_or_else(|error| Some(error.valid_up_to()), |text| text.find('\0'))
        {
            text[at] = LETTERS[usize::from(text[at]) % LETTERS.len()];
        }
        Some(())
    }

    fn method(&mut self) -> Option<()> {
        match self.array()? {
            // The consumer's tag.
            DELIVER => self.short_string()?,
            GET_OK => {}
            _ => return None,
        }
        // The delivery's tag and a flag, and then the exchange and the routing key.
        self.skip(9)?;
        self.short_string()?;
        self.short_string()
    }

    fn content_header(&mut self) -> Option<()> {
        // The class, a weight and the body's size.
        self.skip(12)?;
        let flags = u16::from_be_bytes(self.array()?);
        // The properties that are set, in the order of AMQP's class `basic`.
        for property in (0..14).filter(|property| flags & (0x8000 >> property) != 0) {
            match property {
                2 => self.long()?.table(0),
                3 | 4 => self.skip(1)?,
                9 => self.skip(8)?,
                _ => self.short_string()?,
            }
        }
        Some(())
    }

    fn table(&mut self, depth: usize) {
        while self.short_string().and_then(|()| self.value(depth)).is_some() {}
    }

    fn value(&mut self, depth: usize) -> Option<()> {
        if let Some(kind @ (b'F' | b'A')) = self.0.first_mut().filter(|_| depth >= MAX_DEPTH) {
            *kind = b'x';
        }
        match self.array()? {
            [b'V'] => {}
            [b't' | b'b' | b'B'] => self.skip(1)?,
            [b's' | b'u'] => self.skip(2)?,
            [b'I' | b'i' | b'f'] => self.skip(4)?,
            [b'D'] => self.skip(5)?,
            [b'l' | b'L' | b'd' | b'T'] => self.skip(8)?,
            [b'S' | b'x'] => self.long().map(drop)?,
            [b'F'] => self.long()?.table(depth + 1),
            [b'A'] => {
                let mut items = self.long()?;
                while items.value(depth + 1).is_some() {}
            }
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_frames_keep_their_sizes_and_bodies_however_they_are_split(
            frames in prop::collection::vec((METHOD..=BODY, prop::collection::vec(any::<u8>(), 0..60)), 1..6),
            chunk in 1_usize..40,
        ) {
            let write = |(kind, payload): &(u8, Vec<u8>)| [&[*kind, 0, 1, 0, 0, 0, payload.len() as u8], &payload[..], &[0xce]].concat();
            let mut mended = Mended::new(());
            for piece in frames.iter().flat_map(write).collect::<Vec<_>>().chunks(chunk) {
                mended.buffer.extend_from_slice(piece);
                mended.mend_whole_frames();
            }
            prop_assert_eq!((mended.mended, mended.is_garbled), (mended.buffer.len(), false));
            for frame in &frames {
                let (sent, read) = (write(frame), mended.buffer.split_to(write(frame).len()));
                let kept = if frame.0 == BODY { sent.len() } else { HEAD_BYTES };
                prop_assert_eq!((&read[..kept], read.last()), (&sent[..kept], sent.last()));
            }
        }
    }
}
