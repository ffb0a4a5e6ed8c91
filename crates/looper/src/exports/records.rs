//! The JSON records that other programs read. A field that has no value is left out.

use loopwarden_agents::ToolEvent;
use loopwarden_core::loop_policy::{End, Park};
use loopwarden_core::record::StepKind;
use loopwarden_core::refusal::Signal;
use loopwarden_core::text;
use loopwarden_git::Head;
use loopwarden_process::clock;
use serde_json::{Value, json};

use super::ToolCounts;
use crate::bundle::LogMode;
use crate::ending::Facts;
use crate::gate::{Check, Output, Verdict};
use crate::round::{RoundInput, RoundOutcome};
use crate::{Summary, list};

const AGENT_FAULT: &str = "(agent SDK)";
const FROZEN_FILES: &str = "(frozen files)";
const PREVIEW_CHARS: usize = 600;

fn now() -> String {
    format!("{:.3}", clock::now())
}

fn without_nulls(mut record: Value) -> Value {
    if let Value::Object(fields) = &mut record {
        fields.retain(|_, value| !value.is_null());
    }
    record
}

/// A line of `log.ndjson`.
pub(super) fn round(
    input: &RoundInput,
    outcome: &RoundOutcome,
    head: Option<&Head>,
    tools: &ToolCounts,
) -> Value {
    let (settings, reply) = (&input.settings, &outcome.reply);
    let checks = outcome.judgement.as_ref().map_or(&[][..], |judgement| &judgement.checks);
    let mut results: Vec<_> = checks.iter().map(|it| check(it, settings.verify_log_mode)).collect();
    match outcome.judgement.as_ref().map(|judgement| &judgement.verdict) {
        None => results = vec![stand_in(AGENT_FAULT, None, &outcome.attempt.result)],
        Some(Verdict::Tampered(files)) => {
            results = vec![stand_in(
                FROZEN_FILES,
                Some(1),
                &format!("Frozen files were put back: {}.", list(files)),
            )];
        }
        Some(Verdict::TestsEdited { .. }) => {
            let reason = format!("The round was {}.", outcome.attempt.result);
            results
                .last_mut()
                .into_iter()
                .for_each(|result| result["reason"] = reason.as_str().into());
        }
        Some(_) => {}
    }
    let logs =
        checks.last().filter(|_| settings.verify_log_mode == LogMode::Sidecar).and_then(|check| {
            let [stdout, stderr] = [&check.stdout, &check.stderr]
                .map(|it| it.log.as_ref().map(|it| it.to_string_lossy()));
            Some(json!({"stdoutPath": stdout?, "stderrPath": stderr?}))
        });
    let usage = (reply.usage.tokens.is_some() || reply.usage.cost_usd.is_some()).then(|| {
        let tokens = reply.usage.tokens.unwrap_or_default();
        without_nulls(json!({
            "phase": "implement", "runtime": settings.runtime, "model": settings.model,
            "inputTokens": tokens.input, "outputTokens": tokens.output,
            "cacheReadTokens": tokens.cache_read, "cacheWriteTokens": tokens.cache_write,
            "costUsd": reply.usage.cost_usd, "costSource": reply.usage.cost_source,
        }))
    });
    let steps = outcome.judgement.iter().flat_map(|judgement| &judgement.steps);
    let verify_ms: u64 =
        steps.filter(|step| step.kind != StepKind::Agent).map(|step| step.elapsed_ms).sum();
    without_nulls(json!({
        "at": now(),
        "iteration": input.allowance.round,
        "branch": head.map_or("(unknown)", |head| head.branch.as_deref().unwrap_or("(detached)")),
        "shortSha": head.and_then(|head| head.commit.as_ref()?.get(..7)).unwrap_or("(unknown)"),
        "verify": results.first(),
        "finalVerify": results.get(1),
        "verifyLog": logs,
        "assistantPreview": text::head(&reply.text, 500),
        "innerAgent": without_nulls(json!({"complete": reply.fault.is_none(), "reason": reply.fault})),
        "usage": usage,
        "model": settings.model,
        "reasoningEffort": "default",
        "workerSession": without_nulls(json!({"provider": settings.runtime, "sessionId": reply.session})),
        "toolSummary": Some(&tools.by_name).filter(|tools| !tools.is_empty()),
        "durationsMs": {"worker": reply.step.elapsed_ms, "verify": verify_ms, "judge": 0},
        "toolErrorStats": (tools.errors > 0).then(|| json!([{
            "role": "worker", "runtime": settings.runtime, "model": settings.model,
            "toolEndErrors": tools.errors, "toolCallAsPlainText": 0,
        }])),
    }))
}

fn check(check: &Check, mode: LogMode) -> Value {
    let shown = |output: &Output| match (mode, &output.log) {
        (LogMode::Sidecar, Some(log)) => {
            format!(
                "{}[full output: {}]",
                text::tail(&output.excerpt, PREVIEW_CHARS),
                log.display()
            )
        }
        _ => output.capture.clone(),
    };
    json!({
        "complete": check.step.ending.is_success(), "command": check.step.command,
        "exitCode": check.step.ending.exit_code(), "stdout": shown(&check.stdout),
        "stderr": shown(&check.stderr), "reason": check.reason(), "verifyClass": check.class,
    })
}

/// A failed check's record for a round in which none ran.
fn stand_in(command: &str, exit_code: Option<i32>, reason: &str) -> Value {
    json!({"complete": false, "command": command, "exitCode": exit_code, "stdout": "", "stderr": "", "reason": reason})
}

/// A line of `transcript.ndjson`.
pub(super) fn tool_event(round: u32, event: &ToolEvent) -> Value {
    let (kind, name, detail) = match event {
        ToolEvent::Started { name, detail } => ("tool_start", name, Some(detail.clone())),
        ToolEvent::Ended { name, error } => {
            ("tool_end", name, error.as_ref().map(|it| format!("error: {it}")))
        }
    };
    without_nulls(json!({
        "at": now(), "type": kind, "phase": "implement", "iteration": round, "name": name, "detail": detail,
    }))
}

/// A line of `failure-domains.ndjson`, for the ends that have one.
pub(super) fn failure(summary: &Summary, facts: &Facts<'_>) -> Option<Value> {
    let (reason, command) = match &summary.end {
        End::Green | End::AlreadyGreen | End::Interrupted => return None,
        End::OutOfRounds => ("max_iterations", None),
        End::Stagnant(_) => ("stagnation", None),
        End::AgentMissing => ("agent_error", Some(AGENT_FAULT)),
        End::Parked(park) => match park {
            Park::Budget { .. } | Park::Unpriced | Park::OutOfTime | Park::FrozenChanged => {
                return None;
            }
            Park::SetupFailed => ("setup", facts.settings.setup.as_deref()),
            Park::Environment => ("verify_env", None),
            Park::TestsEdited => ("test_edits", None),
            Park::UsageLimit { .. } => ("usage_limit", Some(AGENT_FAULT)),
            Park::Refused(Signal::Auth | Signal::Credit | Signal::Context) => {
                ("agent_error", Some(AGENT_FAULT))
            }
            Park::Refused(_) | Park::AgentFaults => {
                ("agent_transient_exhausted", Some(AGENT_FAULT))
            }
        },
    };
    let (fingerprint, verify) = match facts.check().filter(|_| command.is_none()) {
        Some(check) => {
            let (command, exit_code) = (&check.step.command, check.step.ending.exit_code());
            let output = text::one_line(
                &format!("{} {}", check.stdout.excerpt, check.stderr.excerpt),
                usize::MAX,
            );
            let output = match output.chars().nth(PREVIEW_CHARS) {
                Some(_) => {
                    output.chars().take(300).chain(text::tail(&output, 301).chars()).collect()
                }
                None => output,
            };
            let verify =
                json!({"command": command, "exitCode": exit_code, "reason": check.reason()});
            (format!("{command}|{}|{output}", json!(exit_code)), verify)
        }
        None => {
            let verify = json!({"command": command.unwrap_or(AGENT_FAULT), "exitCode": null, "reason": summary.reason});
            (format!("{reason}|{}", summary.reason), verify)
        }
    };
    Some(without_nulls(json!({
        "at": now(), "iteration": summary.rounds, "reason": reason, "fingerprint": fingerprint,
        "verify": verify, "suggestion": summary.advice,
        "status": matches!(summary.end, End::Parked(_)).then_some("waiting"),
    })))
}

/// The `AGENT_LOOP_DONE` line for a loop's end, or for the error that kept it from running.
pub fn done_line(bundle: &str, result: Result<&Summary, String>) -> String {
    let summary = result.as_ref().ok();
    let complete = summary.is_some_and(|summary| summary.is_complete());
    let record = without_nulls(json!({
        "v": 1, "kind": "loop", "bundle": bundle, "complete": complete,
        "exitCode": summary.map_or(1, |_| if complete { 0 } else { 2 }),
        "reason": result.as_ref().map_or_else(|error| error, |summary| &summary.reason),
        "iterations": summary.map(|summary| summary.rounds),
        "runReport": summary.and_then(|summary| summary.report.as_ref()),
    }));
    format!("AGENT_LOOP_DONE {record}")
}
