//! How each task of a backlog stands. The terminal, the alert and the pull request all show this.

use std::collections::HashMap;

use loopwarden_core::question::Question;
use loopwarden_core::recovery::Setback;
use loopwarden_fleet::{FleetStatus, Mission, PullRequest, Task, TaskPhase, TaskStatus};
use serde::Serialize;

use crate::follow_up_ids::is_review;

/// What `work --json` prints.
#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub name: String,
    pub branch: String,
    /// `None` where the runtime reports no cost.
    pub cost_usd: Option<f64>,
    #[serde(skip)]
    pub max_cost_usd: Option<f64>,
    /// What counts against the cap besides, for calls that were cut off.
    #[serde(skip)]
    pub assumed_usd: f64,
    /// Those that are open in the source, in its order.
    pub tasks: Vec<Row>,
    /// CI repairs, answers to a review, and tasks on the branch that the source no longer has.
    pub other_tasks: Vec<Row>,
    pub pull_request: Option<PullRequest>,
    /// Why the pull request is missing, or needs a person.
    pub problem: Option<String>,
    /// Those that are open or answered, oldest first.
    pub questions: Vec<Question>,
    /// Whether an agent has read review comments and changed nothing.
    #[serde(skip)]
    pub has_idle_review: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Row {
    pub id: String,
    pub title: String,
    pub status: Status,
    pub commit: Option<String>,
    pub cost_usd: Option<f64>,
    pub reason: Option<String>,
    pub evidence: Vec<String>,
    /// Where its unfinished work is kept.
    pub work_tree: Option<String>,
    /// Whether it has spent all that one task may.
    #[serde(skip)]
    pub needs_a_higher_cap: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Done,
    Failed,
    /// For an answer.
    Waiting,
    /// It comes after a task that is not done, and will not be without a person.
    Blocked,
    /// A rerun takes it up.
    #[default]
    Pending,
}

impl Report {
    pub(crate) fn before(mission: &Mission) -> Report {
        let row = |task: &Task| Row {
            id: task.id.clone(),
            title: task.title(),
            cost_usd: Some(0.0),
            ..Row::default()
        };
        Report {
            name: mission.name.clone(),
            branch: mission.branch(),
            cost_usd: Some(0.0),
            max_cost_usd: None,
            assumed_usd: 0.0,
            tasks: mission.tasks.iter().map(row).collect(),
            other_tasks: Vec::new(),
            pull_request: None,
            problem: None,
            questions: Vec::new(),
            has_idle_review: false,
        }
    }

    pub(crate) fn of(mission: &Mission, status: &FleetStatus) -> Report {
        let places: HashMap<_, _> = mission.tasks.iter().map(|it| &it.id).zip(0..).collect();
        let rows = status.tasks.iter().filter(|it| it.state != TaskPhase::Dropped).map(Row::of);
        let (mut tasks, other_tasks): (Vec<_>, _) =
            rows.partition(|it| places.contains_key(&it.id));
        tasks.sort_by_key(|it| places[&it.id]);
        let is_free = status.tasks.iter().all(|it| it.launches == 0);
        Report {
            name: status.name.clone(),
            branch: status.branch.clone(),
            cost_usd: status.cost_usd.or(is_free.then_some(0.0)),
            max_cost_usd: status.max_cost_usd,
            assumed_usd: status.assumed_usd,
            tasks,
            other_tasks,
            pull_request: status.pull_request.clone(),
            problem: status.delivery_problem.clone(),
            questions: status.questions.clone(),
            has_idle_review: status
                .tasks
                .iter()
                .any(|it| it.state == TaskPhase::Dropped && is_review(&it.id)),
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.tasks.iter().chain(&self.other_tasks)
    }
}

impl Row {
    fn of(task: &TaskStatus) -> Row {
        let setback = task.setback.map(|it| match task.detail.as_deref() {
            None | Some("") => it.to_string(),
            Some(detail) => format!("{it}: {detail}"),
        });
        let needs_a_higher_cap = task.setback == Some(Setback::OverShare);
        let (status, reason) = match task.state {
            TaskPhase::Merged => (Status::Done, None),
            TaskPhase::Failed => (Status::Failed, setback),
            TaskPhase::Asking => (Status::Waiting, Some("its agent has a question".into())),
            TaskPhase::Parked if needs_a_higher_cap => (Status::Failed, setback),
            TaskPhase::Blocked => {
                (Status::Blocked, Some(format!("it comes after {}", task.after.join(", "))))
            }
            _ => (Status::Pending, setback),
        };
        Row {
            id: task.id.clone(),
            title: task.title.clone().unwrap_or(task.id.clone()),
            status,
            commit: task.commit.clone(),
            cost_usd: task.cost_usd.or((task.launches == 0).then_some(0.0)),
            reason,
            evidence: task.evidence.clone(),
            work_tree: task.work_tree.clone(),
            needs_a_higher_cap,
        }
    }

    /// What it rests on, or why it is not done.
    pub fn detail(&self) -> String {
        let evidence = || self.evidence.join(" ").trim_start_matches("Evidence: ").to_owned();
        self.reason.clone().unwrap_or_else(evidence)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Status::Done => "done",
            Status::Failed => "failed",
            Status::Waiting => "waiting",
            Status::Blocked => "blocked",
            Status::Pending => "pending",
        })
    }
}
