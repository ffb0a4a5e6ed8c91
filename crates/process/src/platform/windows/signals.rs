//! Console events, as the signals that they stand for.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, PoisonError};

use windows_sys::Win32::System::Console::{CTRL_C_EVENT, SetConsoleCtrlHandler};

const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

type Listener = Box<dyn Fn(i32) + Send>;
static LISTENERS: Mutex<Vec<Listener>> = Mutex::new(Vec::new());

/// Windows calls a handler on a thread of its own, so `then` is all that is needed.
pub(crate) fn on_stop_signals(
    _: &Arc<AtomicUsize>,
    then: impl Fn(i32) + Send + 'static,
) -> io::Result<()> {
    LISTENERS.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(then));
    // SAFETY: the handler is a function that lives as long as the process.
    super::job::checked(unsafe { SetConsoleCtrlHandler(Some(handle), 1) })
}

extern "system" fn handle(event: u32) -> i32 {
    let signal = if event == CTRL_C_EVENT { SIGINT } else { SIGTERM };
    LISTENERS.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(|then| then(signal));
    1
}
