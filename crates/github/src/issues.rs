//! Issues and comments, and who wrote them.

use serde::Deserialize;
use serde_json::Value;

use crate::{Project, Result, encode};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Written {
    body: Option<String>,
    user: Value,
    author_association: Option<String>,
}

impl Written {
    pub fn text(&self) -> &str {
        self.body.as_deref().unwrap_or_default().trim()
    }

    pub fn author(&self) -> &str {
        self.user["login"].as_str().unwrap_or("a deleted user")
    }

    /// Whether its author belongs to the project, or is among `allowed`.
    pub fn is_trusted(&self, allowed: &[String]) -> bool {
        matches!(self.author_association.as_deref(), Some("OWNER" | "MEMBER" | "COLLABORATOR"))
            || allowed
                .iter()
                .any(|it| it.trim_start_matches('@').eq_ignore_ascii_case(self.author()))
    }
}

#[derive(Debug, Deserialize)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    #[serde(default)]
    state: String,
    pull_request: Option<Value>,
    #[serde(default)]
    issue_dependencies_summary: Value,
    #[serde(flatten)]
    pub written: Written,
}

/// A comment on an issue, a pull request or a line, or a review's summary.
#[derive(Debug, Deserialize)]
pub struct Comment {
    #[serde(default)]
    pub id: u64,
    pub path: Option<String>,
    pub line: Option<u64>,
    /// Of a review.
    pub(crate) state: Option<String>,
    #[serde(flatten)]
    pub written: Written,
}

impl Comment {
    pub fn requests_changes(&self) -> bool {
        self.state.as_deref() == Some("CHANGES_REQUESTED")
    }
}

impl Project {
    /// The open ones, oldest first.
    pub fn issues_labelled(&self, label: &str) -> Result<Vec<Issue>> {
        let url = self.url(&format!(
            "/issues?labels={}&state=open&sort=created&direction=asc",
            encode(label)
        ));
        let mut issues: Vec<Issue> = self.client.list(&url, None)?;
        issues.retain(|it| it.pull_request.is_none());
        // A page may repeat an issue, if the list has changed meanwhile.
        issues.sort_by_key(|it| it.number);
        issues.dedup_by_key(|it| it.number);
        Ok(issues)
    }

    pub fn comments_on(&self, number: u64) -> Result<Vec<Comment>> {
        self.client.list(&self.url(&format!("/issues/{number}/comments")), None)
    }

    /// The open issues that it is marked as blocked by.
    pub fn blockers_of(&self, issue: &Issue) -> Result<Vec<u64>> {
        if issue.issue_dependencies_summary["blocked_by"].as_u64().unwrap_or(0) == 0 {
            return Ok(Vec::new());
        }
        let url = self.url(&format!("/issues/{}/dependencies/blocked_by", issue.number));
        let blockers: Vec<Issue> = self.client.list(&url, None)?;
        Ok(blockers.iter().filter(|it| it.state != "closed").map(|it| it.number).collect())
    }
}
