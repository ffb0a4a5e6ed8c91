//! Moves bytes to and from a child without ever blocking on it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use loopwarden_core::record::Stream;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use crate::clock::Stopwatch;
use crate::platform::Sink;

/// A pipe's usual capacity.
const CHUNK: usize = 64 * 1024;
/// A flood that is read as fast as it is written costs a wake for every line. So after a read of
/// less than `DROPLET` bytes that closely followed another, output is left to gather for a moment.
const DROPLET: usize = 2048;
const MOMENT: Duration = Duration::from_micros(100);

#[derive(Debug)]
pub(super) struct Pipes {
    outputs: Vec<(Stream, OwnedFd)>,
    input: Option<Feed>,
    buffer: Vec<u8>,
    last_pump: Stopwatch,
}

#[derive(Debug)]
struct Feed {
    pipe: OwnedFd,
    bytes: Vec<u8>,
    written: usize,
}

impl Pipes {
    pub fn new(stdout: OwnedFd, stderr: OwnedFd) -> io::Result<Pipes> {
        rustix::io::ioctl_fionbio(&stdout, true)?;
        rustix::io::ioctl_fionbio(&stderr, true)?;
        let outputs = vec![(Stream::Stdout, stdout), (Stream::Stderr, stderr)];
        Ok(Pipes {
            outputs,
            input: None,
            buffer: Vec::with_capacity(CHUNK),
            last_pump: Stopwatch::start(),
        })
    }

    /// Writes `bytes` to `pipe` as the child takes them, and then closes it.
    pub fn feed(&mut self, pipe: OwnedFd, bytes: &[u8]) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        self.input = Some(Feed { pipe, bytes: bytes.to_vec(), written: 0 });
        Ok(())
    }

    /// Waits until a pipe or one of `others` is ready, then moves one chunk through each pipe.
    pub fn pump(&mut self, others: &[BorrowedFd<'_>], patience: Duration, sink: &mut Sink<'_>) {
        let outputs = self.outputs.iter().map(|(_, pipe)| pipe.as_fd());
        let readable: Vec<_> = outputs.chain(others.iter().copied()).collect();
        wait(&readable, self.input.as_ref().map(|feed| feed.pipe.as_fd()), patience);
        self.input.take_if(|feed| !feed.write_some());
        let (buffer, mut moved) = (&mut self.buffer, 0);
        self.outputs.retain(|(stream, pipe)| {
            read_some(pipe, buffer, *stream, sink).inspect(|length| moved += length).is_some()
        });
        if (1..DROPLET).contains(&moved) && self.last_pump.elapsed() < MOMENT {
            std::thread::sleep(MOMENT);
        }
        self.last_pump = Stopwatch::start();
    }

    /// Delivers all that has been written so far. A writer that lives on cannot prolong this.
    pub fn drain(&mut self, sink: &mut Sink<'_>) {
        self.input = None;
        for (stream, pipe) in &self.outputs {
            // A terminal does not count what is still on its way through the kernel.
            let counted = rustix::io::ioctl_fionread(pipe).ok();
            let counted = counted.filter(|_| !rustix::termios::isatty(pipe));
            let mut left = counted.unwrap_or(2 * CHUNK as u64);
            while left > 0
                && let Some(length @ 1..) = read_some(pipe, &mut self.buffer, *stream, sink)
            {
                left = left.saturating_sub(length as u64);
            }
        }
    }
}

impl Feed {
    /// Returns whether there is more to write and anyone to read it.
    fn write_some(&mut self) -> bool {
        match rustix::io::write(&self.pipe, &self.bytes[self.written..]) {
            Ok(length) => self.written += length,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => return false,
        }
        self.written < self.bytes.len()
    }
}

/// The number of bytes delivered, or `None` at the end of the stream.
fn read_some(
    pipe: &OwnedFd,
    buffer: &mut Vec<u8>,
    stream: Stream,
    sink: &mut Sink<'_>,
) -> Option<usize> {
    buffer.clear();
    match rustix::io::read(pipe, rustix::buffer::spare_capacity(buffer)) {
        Ok(length @ 1..) => {
            sink(stream, buffer);
            Some(length)
        }
        Err(Errno::AGAIN | Errno::INTR) => Some(0),
        _ => None,
    }
}

/// Sleeps until a file is ready, a signal arrives or `patience` runs out.
pub(super) fn wait(
    readable: &[BorrowedFd<'_>],
    writable: Option<BorrowedFd<'_>>,
    patience: Duration,
) {
    let mut files: Vec<_> = (readable.iter().map(|&file| (file, PollFlags::IN)))
        .chain(writable.map(|file| (file, PollFlags::OUT)))
        .map(|(file, flags)| PollFd::from_borrowed_fd(file, flags))
        .collect();
    // Some systems count the timeout in 32 bits of milliseconds.
    let patience = Timespec::try_from(patience.min(Duration::from_secs(86_400))).ok();
    // Every caller looks at its files afterwards, so a failure is only an early wake.
    _ = rustix::event::poll(&mut files, patience.as_ref());
}
