//! The fastest loop that we could write for a stream. It speaks RESP by hand, allocates nothing for an entry, and always has
//! a read waiting at Redis while it decodes the last, so Redis never idles.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use anyhow::{Result, ensure};
use brimful_bench_common::load::{Ledger, QUEUE};
use brimful_bench_common::measure::{GIVE_UP_AFTER, Sample, Stopwatch};
use brimful_bench_common::server::GROUP;

const ENTRIES_PER_READ: usize = 1000;
/// Each has a thread, which waits while Redis serves the other.
const CONNECTIONS: usize = 2;

struct Replies {
    socket: BufReader<TcpStream>,
    buffer: Vec<u8>,
}

impl Replies {
    /// The number in the next line: an integer, or the length of an array or a string. A null is 0.
    fn number(&mut self) -> Result<usize> {
        self.buffer.clear();
        self.socket.read_until(b'\n', &mut self.buffer)?;
        ensure!(self.buffer.len() > 3 && self.buffer[0] != b'-', "{}", String::from_utf8_lossy(&self.buffer));
        let digits = self.buffer[1..].iter().take_while(|byte| byte.is_ascii_digit());
        Ok(digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0')))
    }

    fn string(&mut self) -> Result<&[u8]> {
        let length = self.number()?;
        self.buffer.resize(length + 2, 0);
        self.socket.read_exact(&mut self.buffer)?;
        Ok(&self.buffer[..length])
    }
}

fn push_string(command: &mut Vec<u8>, text: &[u8]) -> std::io::Result<()> {
    write!(command, "${}\r\n", text.len())?;
    command.extend_from_slice(text);
    command.write_all(b"\r\n")
}

/// Gives how many acknowledgements Redis confirmed.
fn consume(port: u16, ledger: &Ledger) -> Result<usize> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true).and(socket.set_read_timeout(Some(GIVE_UP_AFTER)))?;
    let mut replies = Replies { socket: BufReader::with_capacity(1 << 18, socket.try_clone()?), buffer: Vec::new() };
    let read = format!("XREADGROUP GROUP {GROUP} limit COUNT {ENTRIES_PER_READ} STREAMS {QUEUE} >\r\n");
    let (mut requests, mut acknowledged) = (Vec::new(), 0);
    socket.write_all(read.as_bytes())?;
    // A reply is [[stream, [[id, [field, type, field, body]], …]]], or null.
    while replies.number()? > 0 {
        replies.number()?;
        replies.string()?;
        let entries = replies.number()?;
        requests.clear();
        write!(requests, "*{}\r\n", entries + 3)?;
        ["XACK", QUEUE, GROUP].iter().try_for_each(|word| push_string(&mut requests, word.as_bytes()))?;
        for _ in 0..entries {
            replies.number()?;
            push_string(&mut requests, replies.string()?)?;
            for _ in 1..replies.number()? {
                replies.string()?;
            }
            ledger.handle(replies.string()?)?;
        }
        requests.extend_from_slice(read.as_bytes());
        socket.write_all(&requests)?;
        acknowledged += replies.number()?;
    }
    Ok(acknowledged)
}

pub fn stream(port: u16, messages: usize) -> Result<Sample> {
    let (ledger, stopwatch) = (Ledger::new(messages), Stopwatch::start());
    let threads = [(); CONNECTIONS].map(|()| std::thread::spawn(move || consume(port, ledger)));
    let acknowledged: usize =
        threads.into_iter().map(|thread| thread.join().expect("no loop panics")).sum::<Result<_>>()?;
    let sample = stopwatch.stop(messages)?;
    ensure!(acknowledged == messages, "{acknowledged} of {messages} messages were acknowledged");
    ledger.check().and(Ok(sample))
}
