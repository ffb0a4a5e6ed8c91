//! The library in use: `embed run BUNDLE`, `embed logs PATH` or `embed classify TEXT`.

use std::process::ExitCode;

use loopwarden::{Error, Event, Health, Loop};

/// This program's own rule, on top of the bundle's caps.
const MOST_ROUNDS: u32 = 2;

fn main() -> ExitCode {
    loopwarden::main(|| {
        let arguments: Vec<_> = std::env::args().skip(1).collect();
        let is_well = match &arguments[..] {
            [command, bundle] if command == "run" => run(bundle),
            [command, path] if command == "logs" => logs(path),
            [command, text] if command == "classify" => classify(text),
            _ => {
                eprintln!("usage: embed run BUNDLE | logs PATH | classify TEXT");
                return ExitCode::FAILURE;
            }
        };
        match is_well.inspect_err(|error| eprintln!("{error}")) {
            Ok(true) => ExitCode::SUCCESS,
            Ok(false) => ExitCode::from(2),
            Err(_) => ExitCode::FAILURE,
        }
    })
}

fn run(bundle: &str) -> Result<bool, Error> {
    let job = Loop::new(".", bundle);
    let stopper = job.stopper();
    let outcome = job.run(|event| {
        if let Event::RoundEnded { round, green, summary, .. } = event {
            println!("round {round}: {summary}");
            if !green && round >= MOST_ROUNDS {
                stopper.stop();
            }
        }
    })?;
    println!("{} Cost: {:?}", outcome.reason, outcome.cost_usd);
    Ok(outcome.complete)
}

fn logs(path: &str) -> Result<bool, Error> {
    let report = loopwarden::read_logs([path])?;
    print!("{}", report.text);
    Ok(report.health == Health::Healthy)
}

fn classify(text: &str) -> Result<bool, Error> {
    let refusal = loopwarden::classify(text.as_bytes(), Some(1))?;
    println!("{}", refusal.as_ref().map_or("none", |it| &it.signal));
    Ok(refusal.is_none())
}
