//! Scripts for the fake judge.

/// A blocker that gates, citing a file that the worker changes.
pub const DROPS_ROWS: &str = "severity: error impact: data-loss Drops rows — sum.txt:1";
pub const PASS: &str = "printf '### Risk\\nlow\\n### Verdict\\nPASS\\n### Blockers\\n- none\\n'";

pub fn blocking(blocker: &str) -> String {
    format!("printf '### Risk\\nhigh\\n### Verdict\\nBLOCKERS\\n### Blockers\\n- {blocker}\\n'")
}

/// Blocks on its first call, and passes from then on.
pub fn blocking_once() -> String {
    format!("if [ $N = 1 ]; then {}; else {PASS}; fi", blocking(DROPS_ROWS))
}
