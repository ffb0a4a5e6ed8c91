//! A command in a job, with a thread on each pipe, since these pipes cannot be polled.

use std::io::{self, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use loopwarden_core::record::Stream;

use super::job::Job;
use crate::clock::Stopwatch;
use crate::platform::{Leftovers, Sink};

const LOOK: Duration = Duration::from_millis(10);
/// How long output is still read once the command has exited, if something holds its pipes.
const LAST_WORDS: Duration = Duration::from_millis(200);
const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it ends the job, unless that was released.
#[derive(Debug)]
pub(crate) struct Group {
    pub(super) job: Job,
    leader: Child,
    output: Receiver<(Stream, Vec<u8>)>,
    pub(super) discarding: Arc<AtomicBool>,
    pub(super) leftovers: Leftovers,
    pub(super) released: bool,
}

impl Group {
    pub fn spawn(command: &mut Command, stdin: &[u8]) -> io::Result<Group> {
        Group::start(command.stdin(Stdio::piped()), stdin)
    }

    /// `input` is written if the command's stdin is a pipe.
    pub fn start(command: &mut Command, input: &[u8]) -> io::Result<Group> {
        let (job, mut leader) = Job::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let ((sender, output), discarding) = (mpsc::sync_channel(16), Arc::default());
        relay(leader.stdout.take(), Stream::Stdout, sender.clone(), Arc::clone(&discarding))?;
        relay(leader.stderr.take(), Stream::Stderr, sender, Arc::clone(&discarding))?;
        if let Some(mut stdin) = leader.stdin.take() {
            let input = input.to_owned();
            std::thread::Builder::new().spawn(move || stdin.write_all(&input))?;
        }
        Ok(Group { job, leader, output, discarding, leftovers: Leftovers::End, released: false })
    }

    /// Moves some output, waiting at most `patience`. With the status comes the last of the output.
    pub fn pump(
        &mut self,
        patience: Duration,
        sink: &mut Sink<'_>,
    ) -> io::Result<Option<ExitStatus>> {
        match self.output.recv_timeout(patience.min(LOOK)) {
            Ok((stream, bytes)) => sink(stream, &bytes),
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(patience.min(LOOK)),
            Err(RecvTimeoutError::Timeout) => {}
        }
        let Some(status) = self.leader.try_wait()? else { return Ok(None) };
        if self.leftovers == Leftovers::End {
            self.job.kill();
        }
        let watch = Stopwatch::start();
        while watch.elapsed() < KILL_PATIENCE
            && let Ok((stream, bytes)) = self.output.recv_timeout(LAST_WORDS)
        {
            sink(stream, &bytes);
        }
        Ok(Some(status))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.released {
            return self.job.release();
        }
        self.job.kill();
        let watch = Stopwatch::start();
        while !self.job.is_empty() && watch.elapsed() < KILL_PATIENCE {
            std::thread::sleep(LOOK);
        }
    }
}

fn relay(
    pipe: Option<impl Read + Send + 'static>,
    stream: Stream,
    to: SyncSender<(Stream, Vec<u8>)>,
    discarding: Arc<AtomicBool>,
) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let carry = move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            if !discarding.load(Ordering::SeqCst) {
                _ = to.send((stream, buffer[..length].to_vec()));
            }
        }
    };
    std::thread::Builder::new().spawn(carry).map(drop)
}
