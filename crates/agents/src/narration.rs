//! Retells a piece of a transcript for a person: what the agent said, and the tools that it used.

use loopwarden_core::record::Stream;
use loopwarden_core::text;

use crate::{Costing, Environment, RUNTIMES, Reading, Runtime, ToolEvent};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Told {
    Said(String),
    Tool(String),
    Error(String),
    /// A line that is not an agent's JSON.
    Text(String),
}

/// `None` if the transcript holds no event that a runtime understands.
pub fn narrate(transcript: &str) -> Option<Vec<Told>> {
    let speaking_json = RUNTIMES.iter().filter(|runtime| runtime.costing() != Costing::Unknown);
    let events = |story: &Vec<Told>| story.iter().filter(|it| !matches!(it, Told::Text(_))).count();
    let best =
        speaking_json.map(|runtime| as_heard_by(*runtime, transcript)).rev().max_by_key(events)?;
    (events(&best) > 0).then_some(best)
}

fn as_heard_by(runtime: &dyn Runtime, transcript: &str) -> Vec<Told> {
    let mut decoder = runtime.decoder(&Environment::default());
    let (mut reading, mut story, mut reply) = (Reading::default(), Vec::new(), String::new());
    for line in transcript.lines() {
        if !line.trim_start().starts_with("{\"") {
            story.push(Told::Text(text::printable(line).into_owned()));
            continue;
        }
        decoder.line(Stream::Stdout, line.as_bytes(), &mut reading);
        // A runtime that replies in plain text takes any line for its reply.
        let is_understood = !reading.reply.trim_end().ends_with(line.trim());
        if reading.reply != reply && !reading.reply.trim().is_empty() && is_understood {
            // A message that arrives in pieces is told once.
            if matches!(story.last(), Some(Told::Said(_))) && reading.reply.starts_with(&reply) {
                story.pop();
            }
            reply.clone_from(&reading.reply);
            story.push(Told::Said(text::printable(reply.trim()).into_owned()));
        }
        story.extend(reading.take_events().into_iter().filter_map(|event| match event {
            ToolEvent::Started { name, detail } => Some(Told::Tool(format!("{name} {detail}"))),
            ToolEvent::Ended { name, error } => {
                error.map(|it| Told::Error(format!("{name}: {it}")))
            }
        }));
        if let Some(Err(cause)) = reading.result.take() {
            let cause = text::printable(cause.trim()).into_owned();
            story.pop_if(|last| *last == Told::Said(cause.clone()));
            story.push(Told::Error(cause));
        }
    }
    story
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_tools_are_told_in_order_among_other_text() {
        let transcript = r#"starting
{"type":"assistant","message":{"content":[{"type":"text","text":"Looking."}]}}
{"type":"assistant","message":{"content":[{"type":"tool_use","id":"t","name":"Bash","input":{"command":"ls"}}]}}
{"type":"result","subtype":"success","is_error":false,"result":"Done."}"#;
        let told = [
            Told::Text("starting".into()),
            Told::Said("Looking.".into()),
            Told::Tool("Bash ls".into()),
            Told::Said("Done.".into()),
        ];
        assert_eq!(narrate(transcript).unwrap(), told);
        assert_eq!(narrate("plain\n{\"level\":\"info\"}\n"), None);
    }
}
