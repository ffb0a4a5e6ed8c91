//! Makes a source's tasks a mission, and runs it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use loopwarden_fleet::{
    Backlog, End, Mission, Observer, Task, WorkerKind, check_name, check_tasks, known_tasks,
};
use loopwarden_git::Repository;
use loopwarden_github::TOKEN_VARIABLES;
use loopwarden_runner::Host;
use loopwarden_store::{FleetRow, Store};

use crate::follow_up_ids::is_follow_up;
use crate::matching::{List, assign_ids, drop_merged};
use crate::sources::{only_reopens, spares_tasks, ticked};
use crate::wording::defused;
use crate::{Error, Report, Result, Source, naming};

const LONGEST_SUBJECT: usize = 72;

pub struct Plan {
    pub mission: Mission,
    /// The source's name.
    pub(crate) source: String,
    pub(crate) is_github: bool,
    pub root: PathBuf,
    /// The titles of the open items whose work the user has merged already.
    pub passed_over: Vec<String>,
    /// The list's id of each task that has another.
    pub(crate) listed_as: HashMap<String, String>,
}

#[derive(Debug)]
struct TaskList {
    path: Option<String>,
    listed_as: HashMap<String, String>,
    is_github: bool,
    uses_github: bool,
    rerun: String,
}

impl Plan {
    /// `verify` must pass for every task. `rerun` is the command line. With `delivers`, nothing that runs sees a token.
    pub fn new(
        source: Source,
        verify: Option<&str>,
        rerun: String,
        delivers: bool,
        repository: &Repository,
        store: &Store,
    ) -> Result<Plan> {
        let Source { name, file, is_github, mut mission, lines, ticked, .. } = source;
        mission.final_verify =
            match (verify.filter(|it| !it.trim().is_empty()), mission.final_verify.take()) {
                (Some(flag), Some(own)) if flag != own => Some(format!("({flag}\n) && ({own}\n)")),
                (flag, own) => flag.map(str::to_owned).or(own),
            };
        for task in &mut mission.tasks {
            if task.verify.is_empty() {
                task.verify = mission.final_verify.clone().ok_or(Error::NoCheck)?;
            }
            task.title = Some(task.title());
        }
        check_tasks(&mission.tasks.iter().collect::<Vec<_>>()).map_err(|(at, cause)| {
            Error::BadSource { name: name.clone(), line: lines.get(at).copied().flatten(), cause }
        })?;
        let top = repository.top().canonicalize().unwrap_or(repository.top().to_owned());
        let path = file.as_ref().and_then(|it| it.strip_prefix(&top).ok()?.to_str());
        let path = path.map(|it| it.replace(std::path::MAIN_SEPARATOR, "/"));
        let (mut fleets, mut merged) = (store.fleets()?, Vec::new());
        fleets.retain(|it| it.repository == repository.top());
        if mission.name.is_empty() {
            let source = (&*name, file.as_deref(), path.as_deref());
            (mission.name, merged) =
                naming::choose(source, &mission.tasks, &fleets, repository, store)?;
        }
        check_name(&mission.name).map_err(Error::BadName)?;
        let known = |fleets: &[FleetRow]| -> Result<Vec<_>> {
            let tasks = fleets.iter().map(|it| known_tasks(store, it));
            Ok(tasks.collect::<std::result::Result<Vec<_>, _>>()?.concat())
        };
        let items = &mut mission.tasks;
        fleets.retain(|it| it.name == mission.name);
        fleets.iter().try_for_each(|it| naming::check_base(it, repository, store))?;
        // A goal that is given again is wanted again.
        merged.retain(|_| file.is_some() || is_github);
        let list =
            List { path: path.as_deref(), ticked: &ticked, has_fixed_ids: is_github, repository };
        let passed_over = drop_merged(items, &known(&merged)?, &list)?;
        let listed_as = assign_ids(items, &known(&fleets)?, &list)?;
        // A path outside the project is nobody else's business.
        let source = path.clone().unwrap_or_else(|| {
            Path::new(&name).file_name().unwrap_or_default().display().to_string()
        });
        (mission.worker, mission.review_gate) = (WorkerKind::Headless, Some(true));
        mission.cooldown = mission.cooldown.min(Duration::from_secs(5));
        let list = TaskList {
            path,
            listed_as: listed_as.clone(),
            is_github,
            uses_github: is_github || delivers,
            rerun,
        };
        mission.backlog = Some(Box::new(list));
        Ok(Plan {
            mission,
            source,
            is_github,
            root: repository.top().to_owned(),
            passed_over,
            listed_as,
        })
    }

    /// What would be done, in words and as a report. Nothing is changed.
    pub fn preview(&self, host: &Host) -> Result<(String, Report)> {
        Ok((
            loopwarden_fleet::dry_run(&self.mission, &self.root, host)?,
            Report::before(&self.mission),
        ))
    }

    pub fn run(&self, host: &Host, observer: Observer) -> Result<(Report, End)> {
        let (status, end) = loopwarden_fleet::run(&self.mission, None, &self.root, host, observer)?;
        Ok((Report::of(&self.mission, &status), end))
    }

    /// Its fleet, once it has started.
    pub fn fleet(&self, store: &Store) -> Option<FleetRow> {
        store
            .fleets()
            .ok()?
            .into_iter()
            .find(|it| it.repository == self.root && it.name == self.mission.name)
    }
}

pub(crate) fn subject_of(title: &str) -> String {
    defused(title.trim_end_matches('.'), LONGEST_SUBJECT)
}

impl TaskList {
    fn id_of<'a>(&'a self, task: &'a Task) -> &'a str {
        self.listed_as.get(&task.id).unwrap_or(&task.id)
    }
}

impl Backlog for TaskList {
    fn path(&self) -> Option<&str> {
        self.path.as_deref()
    }

    fn ticked(&self, list: &[u8], task: &Task) -> Option<Vec<u8>> {
        ticked(Path::new(self.path.as_ref()?), list, self.id_of(task), &task.title())
    }

    fn allows_edit(&self, before: &[u8], after: &[u8], task: &Task) -> bool {
        self.path.as_ref().map(Path::new).is_some_and(|path| {
            spares_tasks(path, before, after, self.id_of(task))
                // It has undone their work.
                || is_follow_up(&task.id) && only_reopens(path, before, after)
        })
    }

    fn is_follow_up(&self, id: &str) -> bool {
        is_follow_up(id)
    }

    fn commit_message(&self, task: &Task) -> String {
        let (subject, whole) = (subject_of(&task.title()), defused(&task.title(), 400));
        let origin = match self.id_of(task).parse::<u64>() {
            Ok(number) if self.is_github => format!("For issue #{number}."),
            _ if self.path.is_none() => "Made by an agent, with loopwarden.".into(),
            _ => format!(
                "Part of the work on {}.",
                defused(self.path.as_deref().unwrap_or_default(), 200)
            ),
        };
        let rest =
            Some(whole).filter(|it| it.chars().count() > LONGEST_SUBJECT).map(|it| it + "\n\n");
        format!(
            "{subject}\n\n{}{origin}\nChecked with: {}",
            rest.unwrap_or_default(),
            defused(&task.verify, 200)
        )
    }

    fn rerun(&self) -> String {
        self.rerun.clone()
    }

    fn withheld(&self) -> &[&str] {
        if self.uses_github { &TOKEN_VARIABLES } else { &[] }
    }
}
