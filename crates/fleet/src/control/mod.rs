//! Steers a running fleet through its control socket, which only its own user can reach.
//!
//! A connection carries one request and one answer, each a line of JSON. After `Attach` it goes on
//! with a person's [`Input`] one way and frames of the screen the other.

mod server;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Mutex;
use std::time::Duration;

use loopwarden_process::{Socket, connect_at};
use loopwarden_store::{FleetId, LockName, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use server::Server;

use crate::board::Board;
use crate::fleet::lock;
use crate::{Error, Result, SlotStatus, Task};

const SOCKET: &str = "control";
const LONGEST_LINE: u64 = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// A slot is named by its number or by its task.
#[derive(Debug, Serialize, Deserialize)]
enum Request {
    Slots,
    Send { slot: String, text: String },
    Attach { slot: String },
    Add(Task),
    Retry(Vec<String>),
    Stop,
}

/// From an attached person.
#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    Keys(Vec<u8>),
    Resize { rows: u16, columns: u16 },
}

pub(crate) fn slots(store: &Store, fleet: FleetId) -> Result<Vec<SlotStatus>> {
    Ok(ask(store, fleet, &Request::Slots)?.0)
}

/// Queues a message, which is typed once the agent's input box is ready. Returns the task.
pub fn send(store: &Store, fleet: FleetId, slot: &str, text: &str) -> Result<String> {
    Ok(ask(store, fleet, &Request::Send { slot: slot.into(), text: text.into() })?.0)
}

pub fn stop(store: &Store, fleet: FleetId) -> Result<()> {
    ask(store, fleet, &Request::Stop).map(|((), _)| ())
}

/// Adds a task. Returns whether the fleet is running; if not, its next run takes the task up.
pub fn add(store: &Store, fleet: FleetId, task: Task) -> Result<bool> {
    match store.claim(LockName::fleet(fleet))? {
        Some(_lock) => Board::load(store, fleet)?.add(store, task).map(|()| false),
        None => ask(store, fleet, &Request::Add(task)).map(|((), _)| true),
    }
}

/// Reopens tasks that were given up. Returns them, and whether the fleet is running.
pub fn retry(store: &Store, fleet: FleetId, ids: Vec<String>) -> Result<(Vec<String>, bool)> {
    match store.claim(LockName::fleet(fleet))? {
        Some(_lock) => Ok((Board::load(store, fleet)?.retry(store, &ids)?, false)),
        None => Ok((ask(store, fleet, &Request::Retry(ids))?.0, true)),
    }
}

/// A person's line to one agent's terminal.
pub struct Attachment {
    pub task: String,
    socket: Socket,
    /// What to write to the person's terminal. It ends when the agent does.
    pub frames: BufReader<Socket>,
}

/// The sending side of an [`Attachment`].
pub struct Keyboard(Mutex<Socket>);

impl Attachment {
    pub fn open(store: &Store, fleet: FleetId, slot: &str) -> Result<Attachment> {
        let (task, frames) = ask(store, fleet, &Request::Attach { slot: slot.into() })?;
        let socket = frames.get_ref().try_clone().map_err(Error::Unreachable)?;
        socket.set_read_timeout(None).map_err(Error::Unreachable)?;
        Ok(Attachment { task, socket, frames })
    }

    pub fn keyboard(&self) -> io::Result<Keyboard> {
        self.socket.try_clone().map(|socket| Keyboard(socket.into()))
    }
}

impl Keyboard {
    pub fn send(&self, input: &Input) -> io::Result<()> {
        write_line(&lock(&self.0), input)
    }

    pub fn detach(&self) {
        _ = lock(&self.0).shutdown(std::net::Shutdown::Both);
    }
}

fn ask<T: DeserializeOwned>(
    store: &Store,
    fleet: FleetId,
    request: &Request,
) -> Result<(T, BufReader<Socket>)> {
    if !store.is_locked(&LockName::fleet(fleet))? {
        return Err(Error::Input(
            "the fleet is not running; start it with `loopwarden fleet run`".into(),
        ));
    }
    let exchange = || {
        let socket = connect_at(&store.fleet_directory(fleet).join(SOCKET))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        write_line(&socket, request)?;
        let mut reader = BufReader::new(socket);
        Ok((read_line::<std::result::Result<T, String>>(&mut reader)?, reader))
    };
    let (answer, reader) = exchange().map_err(Error::Unreachable)?;
    Ok((answer.map_err(Error::Input)?, reader))
}

fn write_line(mut socket: &Socket, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    socket.write_all(&line)
}

fn read_line<T: DeserializeOwned>(reader: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    reader.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
