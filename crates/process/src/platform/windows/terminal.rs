//! There are no pseudo-terminals here, and so no fleets.

use std::io;
use std::time::Duration;

pub(super) fn unsupported() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "fleets do not run on Windows; use WSL")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terminal(std::convert::Infallible);

impl Terminal {
    pub fn open(_: u16, _: u16) -> io::Result<Terminal> {
        Err(unsupported())
    }

    pub fn resize(&self, _: u16, _: u16) -> io::Result<()> {
        match self.0 {}
    }

    pub fn press(&self, _: &[u8]) -> io::Result<()> {
        match self.0 {}
    }

    pub fn answer(&self, _: &[u8]) {}

    pub fn processes(&self) -> Vec<(i32, Duration)> {
        match self.0 {}
    }
}

pub struct RawMode(());

impl RawMode {
    pub fn enter() -> io::Result<RawMode> {
        Err(unsupported())
    }
}

/// Callers end the mode by dropping it, on every platform.
impl Drop for RawMode {
    fn drop(&mut self) {}
}

pub fn make_room_for_terminals(_: u64) {}
