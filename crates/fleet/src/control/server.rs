//! The supervisor's side of the control socket.

use std::fs;
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Scope;
use std::time::Duration;

use loopwarden_core::recovery::EventKind;
use loopwarden_core::text;
use loopwarden_process::{Listener, Socket, listen_at, wake_listener};
use serde_json::{Value, json};

use super::{Input, PATIENCE, Request, SOCKET, read_line, write_line};
use crate::fleet::{Books, Fleet};
use crate::mission::LONGEST_PROMPT;
use crate::slot::{Console, Slot};
use crate::{End, Error, Result, message};

const FRAME: Duration = Duration::from_millis(20);
const MOST_QUEUED: usize = 20;

pub(crate) struct Server {
    listener: Listener,
    directory: PathBuf,
    closing: AtomicBool,
}

/// Requests are answered until this is dropped.
pub(crate) struct Serving<'a>(&'a Server);

impl Server {
    /// Call it holding the fleet's lock: any socket that is there is then a dead supervisor's.
    pub fn bind(directory: &Path) -> Result<Server> {
        let path = directory.join(SOCKET);
        let listener = listen_at(&path).map_err(Error::io(&path))?;
        Ok(Server { listener, directory: directory.to_owned(), closing: AtomicBool::new(false) })
    }

    pub fn serve<'scope>(
        &'scope self,
        fleet: &'scope Fleet,
        scope: &'scope Scope<'scope, '_>,
    ) -> Serving<'scope> {
        scope.spawn(move || {
            while !self.closing.load(Ordering::SeqCst) {
                match self.listener.accept() {
                    Ok((socket, _)) => {
                        _ = std::thread::Builder::new()
                            .spawn_scoped(scope, move || fleet.answer(&socket))
                    }
                    Err(_) => std::thread::sleep(FRAME),
                }
            }
        });
        Serving(self)
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.closing.store(true, Ordering::SeqCst);
        wake_listener(&self.0.listener, &self.0.directory.join(SOCKET));
        _ = fs::remove_file(self.0.directory.join(SOCKET));
    }
}

impl Fleet<'_> {
    fn answer(&self, socket: &Socket) {
        _ = (socket.set_read_timeout(Some(PATIENCE)), socket.set_write_timeout(Some(PATIENCE)));
        let mut reader = BufReader::new(socket);
        let Ok(request) = read_line(&mut reader) else { return };
        let mut console = None;
        let answer = self.carry_out(request, &mut console).map_err(|error| error.to_string());
        if let (Ok(()), Some(console)) = (write_line(socket, &answer), console) {
            relay(&console, socket, reader);
        }
    }

    fn carry_out(
        &self,
        request: Request,
        attach_to: &mut Option<std::sync::Arc<Console>>,
    ) -> Result<Value> {
        let closing = || Error::Input("the fleet is just ending; try again in a moment".into());
        Ok(match request {
            Request::Slots => {
                json!(self.slots.iter().map(|slot| slot.status(&self.rules)).collect::<Vec<_>>())
            }
            Request::Stop => json!(self.halt(End::Stopped)),
            Request::Attach { slot } => {
                let (slot, task) = self.busy_slot(&slot)?;
                let none = || {
                    Error::Input(format!(
                        "{task} has no agent just now; see `loopwarden fleet status`"
                    ))
                };
                *attach_to = Some(slot.desk().console.clone().ok_or_else(none)?);
                json!(task)
            }
            Request::Send { slot, text } => {
                let (slot, task) = self.busy_slot(&slot)?;
                if text.trim().is_empty()
                    || text.len() > LONGEST_PROMPT
                    || slot.desk().inbox.len() >= MOST_QUEUED
                {
                    return Err(Error::Input(format!(
                        "a message has 1 to {LONGEST_PROMPT} bytes, and at most {MOST_QUEUED} may wait for one slot"
                    )));
                }
                slot.desk().inbox.push_back(message::from_user(&text));
                self.tell(
                    Some(&task),
                    EventKind::Note,
                    format!("a message waits for it: {}", text::head(&text, 80)),
                );
                json!(task)
            }
            Request::Add(task) => {
                let id = task.id.clone();
                match &mut *self.books() {
                    Books { is_closed: true, .. } => return Err(closing()),
                    Books { store, board, .. } => board.add(store, task)?,
                }
                json!(self.tell(Some(&id), EventKind::Note, "added"))
            }
            Request::Retry(ids) => {
                let ids = match &mut *self.books() {
                    Books { is_closed: true, .. } => return Err(closing()),
                    Books { store, board, .. } => board.retry(store, &ids)?,
                };
                ids.iter().for_each(|id| self.tell(Some(id), EventKind::Note, "to be retried"));
                json!(ids)
            }
        })
    }

    fn busy_slot(&self, name: &str) -> Result<(&Slot, String)> {
        let statuses: Vec<_> = self.slots.iter().map(|slot| slot.desk().status.clone()).collect();
        let found = crate::SlotStatus::find(&statuses, name)?;
        Ok((&self.slots[found.slot as usize - 1], found.task.clone().unwrap_or_default()))
    }
}

/// Carries keys in and frames out, until the person detaches or the agent ends.
fn relay(console: &Console, mut socket: &Socket, mut reader: BufReader<&Socket>) {
    let (person, has_left) = (console.attach(), AtomicBool::new(false));
    _ = socket.set_read_timeout(None);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(input) = read_line(&mut reader) {
                match input {
                    Input::Keys(keys) => person.press(&keys),
                    Input::Resize { rows, columns } => person.resize(rows, columns),
                }
            }
            has_left.store(true, Ordering::SeqCst);
        });
        let (mut shown, mut version) = (None, None);
        while console.wait(FRAME).is_none() && !has_left.load(Ordering::SeqCst) {
            let now = console.version();
            if version.replace(now) != Some(now)
                && socket.write_all(console.frame(&mut shown).as_bytes()).is_err()
            {
                break;
            }
        }
        _ = socket.shutdown(Shutdown::Both);
    });
}
