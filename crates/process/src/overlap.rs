//! Overlaps two waits, such as two calls of git.

use std::thread;

/// Runs `aside` on a thread of its own while `here` runs; afterwards, if no thread can be had.
pub fn overlap<A: Send, B>(aside: impl Fn() -> A + Sync, here: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, &aside);
        let second = here();
        let first = match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => aside(),
        };
        (first, second)
    })
}
