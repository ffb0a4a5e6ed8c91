//! Replays saved histories. If this fails, the change would break loops that are running.
//!
//! Keep the old path behind `ctx.patched`, and add new histories beside the old ones with
//! `SAVE_HISTORIES=DIRECTORY scripts/cluster-tests`.

use temporalio_client::WorkflowHistory;
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

use super::LoopWorkflow;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/histories");

async fn replay(history: &str) -> Result<(), String> {
    let options =
        WorkflowReplayerOptions::new().register_workflow::<LoopWorkflow>().unwrap().build();
    let history = WorkflowHistory::from_json(history.as_bytes()).unwrap();
    let replayed = WorkflowReplayer::new(options).unwrap().replay_workflow(history).await;
    replayed.map(drop).map_err(|error| format!("{error:?}"))
}

#[tokio::test]
async fn saved_histories_still_replay() {
    let files: Vec<_> = std::fs::read_dir(FOLDER).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let replayed = replay(&std::fs::read_to_string(&file).unwrap()).await;
        assert_eq!(replayed, Ok(()), "{}", file.display());
    }
}

#[tokio::test]
async fn a_history_that_the_code_would_not_make_is_refused() {
    let history = std::fs::read_to_string(format!("{FOLDER}/salvaged.json")).unwrap();
    let error = replay(&history.replace("loopwarden.salvage", "loopwarden.leg")).await.unwrap_err();
    assert!(error.to_lowercase().contains("nondeterminism"), "{error}");
}
