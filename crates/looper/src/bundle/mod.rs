//! Reads what a loop is to do: a bundle on disk, or a goal and a check from the command line.

pub(crate) mod agent_choice;
pub mod answers;
mod document;
pub mod draft;
mod keys;
mod kind;
pub mod preflight;
pub mod project_files;
pub mod scaffold;
mod settings;
mod test_command;
mod trust;

use std::path::{Path, PathBuf};

use loopwarden_core::hash::short_hash;
use loopwarden_core::path;

pub use document::{Entry, read_text};
pub use loopwarden_core::text::shell_word;
pub use settings::{LogMode, Settings};
pub use trust::Trust;

use crate::{Error, Result};
use keys::LOOP_KEYS;
use kind::Layers;

const PROFILE: &str = ".cursor/agent-loop.repo.json";
pub const USUAL_FOLDER: &str = ".cursor/loops";
const INPUTS: &[&str] = &[
    "GOAL.md",
    "loop.json",
    "verify.sh",
    "VERIFY.skill.md",
    "PERMISSIONS.md",
    "RESEARCH.md",
    "setup.sh",
];

/// Where a loop's goal comes from.
#[derive(Clone, Debug)]
pub enum Source {
    /// A bundle's folder, absolute or relative to the root.
    Folder(PathBuf),
    Goal(String),
}

/// A loop as the user asked for it, before any of its files is read.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where commands run. It must have no link among its folders.
    pub root: PathBuf,
    pub source: Source,
    /// Settings from the command line, which outrank the files.
    pub flags: Vec<Entry>,
    pub trust: Trust,
}

/// A loop, read and checked.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub goal: String,
    pub settings: Settings,
    /// The text of `verify.sh`, if there is one.
    pub scripts: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Request {
    /// The bundle's folder, as an absolute path.
    pub fn folder(&self) -> Option<PathBuf> {
        let Source::Folder(named) = &self.source else { return None };
        let folder: PathBuf = self.root.join(named).components().collect();
        let by_name = self.root.join(USUAL_FOLDER).join(named);
        Some(match folder.parent() {
            Some(parent) if folder.ends_with("loop.json") || folder.ends_with("GOAL.md") => {
                parent.to_owned()
            }
            _ if !folder.exists() && by_name.is_dir() => by_name,
            _ if folder.components().any(|it| it.as_os_str() == "..") => {
                folder.canonicalize().unwrap_or(folder)
            }
            _ => folder,
        })
    }

    /// A path as messages and records show it: relative to the root if it lies within.
    pub fn shown(&self, path: &Path) -> String {
        match path.strip_prefix(&self.root) {
            Ok(relative) if relative.as_os_str().is_empty() => ".".to_owned(),
            relative => relative.unwrap_or(path).display().to_string(),
        }
    }

    /// What the loop is called in the `AGENT_LOOP_DONE` line.
    pub fn name(&self) -> String {
        self.folder().map_or("(goal)".to_owned(), |folder| self.shown(&folder))
    }

    /// The job under which its rounds appear in the history.
    pub fn job(&self) -> String {
        let last =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        format!("{}/{}", last(&self.root), self.folder().map_or("goal".to_owned(), |it| last(&it)))
    }

    /// What makes a later request a rerun of this one.
    pub fn key(&self) -> String {
        let root = short_hash(path::to_bytes(&self.root));
        match (&self.source, self.folder()) {
            (Source::Goal(goal), _) => format!("goal:{root}:{}", short_hash(goal.as_bytes())),
            (_, folder) => {
                let folder = folder.unwrap_or_default();
                let folder = folder.canonicalize().unwrap_or(folder);
                format!("bundle:{root}:{}", short_hash(path::to_bytes(&folder)))
            }
        }
    }

    /// The files that define the loop, whether or not they exist.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let own = self
            .folder()
            .into_iter()
            .flat_map(|folder| INPUTS.iter().map(move |it| folder.join(it)));
        own.chain([self.root.join(PROFILE)]).collect()
    }

    pub fn load(&self) -> Result<Bundle> {
        let (mut layers, mut notes, mut warnings) = (Layers::default(), Vec::new(), Vec::new());
        let profile = document::read(&self.root.join(PROFILE), PROFILE)?.unwrap_or_default();
        if let Some(defaults) = profile.iter().rfind(|entry| entry.key == "defaults") {
            layers.add(LOOP_KEYS, &defaults.inner, &mut warnings)?;
        }
        let default_model = layers.origins.get("model").cloned();
        let goal = match &self.source {
            Source::Goal(goal) => goal.clone(),
            Source::Folder(_) => {
                let entries = self.required("loop.json", document::read)?;
                layers.add(LOOP_KEYS, &entries, &mut warnings)?;
                self.required("GOAL.md", read_text)?
            }
        };
        layers.add(LOOP_KEYS, &self.flags, &mut warnings)?;
        layers.check_support(LOOP_KEYS, &mut warnings)?;
        let mut settings: Settings = serde_json::from_value(layers.values.clone().into())
            .map_err(|error| Error::Input(format!("{}: {error}", self.name())))?;
        if goal.trim().is_empty() {
            return Err(Error::Input(format!(
                "the goal of {} is blank; say what is to be done",
                self.name()
            )));
        }
        if goal.contains(scaffold::GOAL_PLACEHOLDER) {
            return Err(Error::Input(format!(
                "{}/GOAL.md still has its placeholder; write the goal there",
                self.name()
            )));
        }
        if settings.verify.is_empty() {
            return Err(Error::Input(
                r#"no check is named: set "verify" in loop.json, or pass --verify COMMAND"#.into(),
            ));
        }
        let own =
            |name: &str| self.folder().map(|folder| folder.join(name)).filter(|it| it.is_file());
        if let (None, Some(script)) = (&settings.setup, own("setup.sh")) {
            settings.setup = Some(format!("bash {}", shell_word(&self.shown(&script))));
        }
        let inherited_model = layers.origins.get("model") == default_model.as_ref();
        agent_choice::settle(&mut settings, &layers, inherited_model, &mut notes, &mut warnings)?;
        self.trust.gate(&settings, &mut notes, &mut warnings)?;
        let script = own("verify.sh").and_then(|script| std::fs::read(script).ok());
        if script.as_ref().is_some_and(|script| script.windows(2).any(|pair| pair == b"\r\n")) {
            warnings.push(
                "verify.sh has Windows line ends, which a shell misreads; save it with LF".into(),
            );
        }
        let scripts: Vec<String> =
            script.iter().map(|script| String::from_utf8_lossy(script).into_owned()).collect();
        let (written, script) = (self.folder().map(|_| goal.as_str()), scripts.first());
        let checked =
            preflight::check(written, &settings.verify, script.map(|it| &**it), &self.root);
        warnings.extend(checked.map_err(|it| Error::Input(format!("{}/{it}", self.name())))?);
        Ok(Bundle { goal, settings, scripts, notes, warnings })
    }

    fn required<T>(&self, name: &str, read: fn(&Path, &str) -> Result<Option<T>>) -> Result<T> {
        let path = self.folder().unwrap_or_default().join(name);
        let shown = self.shown(&path);
        read(&path, &shown)?.ok_or_else(|| {
            Error::Input(format!(
                "{shown} does not exist. A bundle is a folder with GOAL.md and loop.json; \
                 make one with `loopwarden init`, or pass --goal and --verify"
            ))
        })
    }
}
