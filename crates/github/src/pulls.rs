//! Finds, opens and updates a pull request. Nothing here merges or closes one.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Comment, Error, Project, Result, encode};

#[derive(Debug, Deserialize)]
pub struct Pull {
    pub number: u64,
    pub html_url: String,
    #[serde(default)]
    pub title: String,
    pub body: Option<String>,
    #[serde(default)]
    pub draft: bool,
    state: String,
    head: Value,
    #[serde(default)]
    base: Value,
}

impl Pull {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    /// The branch that it is to be merged into.
    pub fn base(&self) -> Option<&str> {
        self.base["ref"].as_str()
    }

    pub fn commit(&self) -> &str {
        self.head["sha"].as_str().unwrap_or_default()
    }
}

pub struct Draft<'a> {
    pub head: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

impl Project {
    /// The open pull request of `branch`, or else its latest.
    pub fn pull_of(&self, branch: &str) -> Result<Option<Pull>> {
        let head = format!("{}:{branch}", self.name.split('/').next().unwrap_or_default());
        let pulls: Vec<Pull> = self
            .client
            .list(&self.url(&format!("/pulls?head={}&state=all", encode(&head))), None)?;
        Ok(pulls.into_iter().max_by_key(|it| (it.is_open(), it.number)))
    }

    /// As a draft, unless the repository has none.
    pub fn open_pull(&self, &Draft { head, base, title, body }: &Draft) -> Result<Pull> {
        let open = |draft: bool| {
            let fields =
                json!({"title": title, "head": head, "base": base, "body": body, "draft": draft});
            self.client.ask("POST", &self.url("/pulls"), Some(&fields))
        };
        let opened = match open(true) {
            Err(Error::Refused { status: 422, said }) if said.to_lowercase().contains("draft") => {
                open(false)
            }
            other => other,
        };
        match opened {
            // A try whose answer was lost may have opened it.
            Err(error @ Error::Refused { status: 422, .. }) => {
                self.pull_of(head)?.filter(Pull::is_open).ok_or(error)
            }
            other => other,
        }
    }

    pub fn update_pull(&self, number: u64, title: &str, body: &str) -> Result<Pull> {
        self.client.ask(
            "PATCH",
            &self.url(&format!("/pulls/{number}")),
            Some(&json!({"title": title, "body": body})),
        )
    }

    /// What people have written on it, short of approvals, each with a key that is its own.
    pub fn review_comments(&self, number: u64) -> Result<Vec<(String, Comment)>> {
        let mut all = Vec::new();
        for list in [
            format!("pulls/{number}/reviews"),
            format!("pulls/{number}/comments"),
            format!("issues/{number}/comments"),
        ] {
            let comments: Vec<Comment> = self.client.list(&self.url(&format!("/{list}")), None)?;
            all.extend(comments.into_iter().map(|it| (format!("{list}/{}", it.id), it)));
        }
        all.retain(|(_, it)| {
            !it.written.text().is_empty()
                && !matches!(it.state.as_deref(), Some("APPROVED" | "DISMISSED" | "PENDING"))
        });
        Ok(all)
    }
}
