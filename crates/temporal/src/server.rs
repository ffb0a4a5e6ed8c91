//! Reaches the Temporal server with Temporal's usual settings, and says what to do if it cannot.

use std::time::Duration;

use anyhow::{Result, anyhow};
use loopwarden_core::text;
use loopwarden_process::clock;
use temporalio_client::envconfig::{ClientConfigProfile, LoadClientConfigProfileOptions};
use temporalio_client::tonic::{Code, IntoRequest};
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, NamespacedClient};
use temporalio_common::envconfig::load_client_config_profile;
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeNamespaceRequest, DescribeTaskQueueRequest,
};

use crate::remote::redacted;

const PATIENCE: Duration = Duration::from_secs(15);
/// A live worker polls at least once a minute; the server lists dead ones for five.
const LONGEST_POLL_SECONDS: i64 = 80;

#[derive(clap::Args)]
#[command(next_help_heading = "Temporal")]
pub struct Args {
    /// The server [default: $TEMPORAL_ADDRESS, temporal.toml, or localhost:7233]
    #[arg(long, global = true, value_name = "HOST:PORT", display_order = 800)]
    address: Option<String>,
    /// [default: $TEMPORAL_NAMESPACE, temporal.toml, or default]
    #[arg(long, global = true, value_name = "NAME", display_order = 801)]
    namespace: Option<String>,
    /// The profile in temporal.toml [default: $TEMPORAL_PROFILE, or default]
    #[arg(long, global = true, value_name = "NAME", display_order = 802)]
    profile: Option<String>,
    /// The task queue, which names a pool of workers
    #[arg(long, global = true, value_name = "NAME", default_value = "loopwarden", value_parser = plain_name, display_order = 803)]
    queue: String,
}

pub struct Settings {
    profile: ClientConfigProfile,
    pub queue: String,
}

pub struct Server {
    pub client: Client,
    pub address: String,
    pub queue: String,
}

/// A name that is safe in a query, a ref and a command line.
pub fn plain_name(name: &str) -> Result<String, &'static str> {
    let is_fit = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 64
        && name.chars().all(is_fit);
    is_plain.then(|| name.to_owned()).ok_or("use at most 64 letters, digits, -, _ and .")
}

impl Args {
    /// Reads Temporal's variables and takes them out of the environment, so that no agent gets our
    /// key and no project's tests reach our server. No other thread may exist yet.
    #[allow(unsafe_code)]
    pub fn settle(self) -> Result<Settings> {
        let options =
            LoadClientConfigProfileOptions::builder().maybe_config_file_profile(self.profile);
        let mut profile = load_client_config_profile(options.build(), None)
            .map_err(|error| anyhow!("cannot read Temporal's settings: {error}"))?;
        profile.address = self.address.or(profile.address);
        profile.namespace = self.namespace.or(profile.namespace);
        for (name, _) in std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TEMPORAL_"))
        {
            // SAFETY: `dispatch` calls this before it starts the runtime, so this is the only thread.
            unsafe { std::env::remove_var(name) };
        }
        Ok(Settings { profile, queue: self.queue })
    }
}

impl Settings {
    pub async fn connect(self) -> Result<Server> {
        let address = redacted(self.profile.address.as_deref().unwrap_or("localhost:7233"));
        let namespace = self.profile.namespace.clone().unwrap_or("default".into());
        let options = ConnectionOptions::try_from(self.profile)
            .map_err(|error| anyhow!("cannot use Temporal's settings: {error}"))?;
        let unreachable = |cause: &str| {
            anyhow!(
                "cannot reach Temporal at {address}: {}. Start one (`temporal server start-dev`), or check \
                 --address or TEMPORAL_ADDRESS, and the TLS and API key settings",
                text::one_line(cause, 300)
            )
        };
        let connection = match tokio::time::timeout(PATIENCE, Connection::connect(options)).await {
            Ok(connection) => connection.map_err(|error| {
                unreachable(&anyhow::Error::from(error).root_cause().to_string())
            })?,
            Err(_) => return Err(unreachable("it does not answer")),
        };
        let client = Client::new(connection, ClientOptions::new(&namespace).build())?;
        let server = Server { client, address, queue: self.queue };
        server.ping().await.map(|()| server)
    }
}

impl Server {
    pub async fn ping(&self) -> Result<()> {
        let (address, namespace) = (&self.address, self.client.namespace());
        let request =
            DescribeNamespaceRequest { namespace: namespace.clone(), ..Default::default() };
        let mut service = self.client.connection().workflow_service();
        let reply =
            tokio::time::timeout(PATIENCE, service.describe_namespace(request.into_request()))
                .await;
        let reply = reply.map_err(|_| anyhow!("Temporal at {address} does not answer"))?;
        reply.map(drop).map_err(|status| match status.code() {
            Code::NotFound => anyhow!(
                "Temporal at {address} has no namespace {namespace:?}; check --namespace or TEMPORAL_NAMESPACE"
            ),
            Code::Unauthenticated | Code::PermissionDenied => anyhow!(
                "Temporal at {address} refused us ({}); check TEMPORAL_API_KEY or the client certificate",
                status.message()
            ),
            _ => anyhow!("cannot reach Temporal at {address}: {}", status.message()),
        })
    }

    pub async fn workers(&self) -> Result<Vec<String>> {
        workers(&self.client, &self.queue).await
    }

    pub fn no_worker(&self) -> String {
        format!(
            "no worker is polling the queue {:?} at {}, so nothing moves; start one with \
             `loopwarden cluster worker --allow REMOTE`",
            self.queue, self.address
        )
    }
}

/// The names of the workers that have polled `queue` of late.
pub async fn workers(client: &Client, queue: &str) -> Result<Vec<String>> {
    // A worker whose slots are full still polls for workflow tasks.
    let request = DescribeTaskQueueRequest {
        namespace: client.namespace(),
        task_queue: Some(TaskQueue { name: queue.to_owned(), ..Default::default() }),
        task_queue_type: TaskQueueType::Workflow as i32,
        ..Default::default()
    };
    let reply =
        client.connection().workflow_service().describe_task_queue(request.into_request()).await;
    let pollers = reply
        .map_err(|status| anyhow!("cannot list the workers: {}", status.message()))?
        .into_inner()
        .pollers;
    let since = clock::now().as_second() - LONGEST_POLL_SECONDS;
    let live =
        pollers.into_iter().filter(|it| it.last_access_time.is_some_and(|at| at.seconds >= since));
    let mut names: Vec<_> = live.map(|poller| poller.identity).collect();
    names.sort();
    names.dedup();
    Ok(names)
}
