//! Signal dispositions: ours, and the clean ones that a step starts with.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use libc::{SIGHUP, SIGINT, SIGTERM};

/// On a signal to stop, stores its number in `flag` at once, then calls `then` on another thread.
pub(crate) fn on_stop_signals(
    flag: &Arc<AtomicUsize>,
    then: impl Fn(i32) + Send + 'static,
) -> io::Result<()> {
    // A shell ignores SIGINT in its background jobs, yet `kill -INT` must still stop us.
    let wanted: &[i32] =
        if is_ignored(SIGHUP) { &[SIGINT, SIGTERM] } else { &[SIGINT, SIGTERM, SIGHUP] };
    for &signal in wanted {
        signal_hook::flag::register_usize(signal, Arc::clone(flag), signal as usize)?;
    }
    let mut signals = signal_hook::iterator::Signals::new(wanted)?;
    std::thread::Builder::new().spawn(move || signals.forever().for_each(then))?;
    Ok(())
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Unblocks and stops ignoring every signal, since a child would inherit both. SIGPIPE stays
/// ignored: the standard library resets that one in each child.
pub(super) fn restore_defaults() {
    for signal in (1..32).filter(|&signal| signal != libc::SIGPIPE && is_ignored(signal)) {
        // SAFETY: the default action runs none of our code, and replaces no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    // SAFETY: `sigemptyset` fills the set before it is read, and the old mask is not asked for.
    unsafe {
        let mut none: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
}
