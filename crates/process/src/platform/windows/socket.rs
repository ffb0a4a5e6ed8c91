//! A fleet's control socket, which cannot be opened where there are no fleets.

use std::io;
use std::path::Path;

use super::terminal::unsupported;

pub type Socket = std::net::TcpStream;
pub type Listener = std::net::TcpListener;

pub fn listen_at(_: &Path) -> io::Result<Listener> {
    Err(unsupported())
}

pub fn connect_at(_: &Path) -> io::Result<Socket> {
    Err(unsupported())
}

pub fn wake_listener(_: &Listener, _: &Path) {}
