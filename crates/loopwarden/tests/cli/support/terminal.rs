//! A real pseudo-terminal for a command to run in.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{Started, wait_for};

pub struct Terminal {
    pub process: Started,
    pub master: File,
    /// All that the command has written so far.
    pub written: Vec<u8>,
}

impl Terminal {
    pub fn start(mut command: Command, columns: u16) -> Terminal {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let slave =
            rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, 0.into())
                .unwrap();
        tcsetwinsize(&slave, Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        let process = Started(command.env("TERM", "xterm").spawn().unwrap());
        Terminal { process, master: master.into(), written: Vec::new() }
    }

    /// Waits until `words` have been written, and returns all that has been.
    #[track_caller]
    pub fn wait_for(&mut self, words: &str) -> String {
        wait_for(words, || {
            // It fails when there is nothing more for now, having kept what there was.
            let _ = self.master.read_to_end(&mut self.written);
            String::from_utf8_lossy(&self.written).contains(words)
        });
        String::from_utf8_lossy(&self.written).into_owned()
    }
}
