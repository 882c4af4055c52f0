//! Two kind clusters of one node each: the operators', and the agent's admin cluster.

mod engine;
mod node_image;

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

pub use self::engine::{Engine, Place};
use crate::{
    image,
    process::{CleanUp, Run, is_interrupted, target_folder},
    programs::Programs,
};

/// For one condition, on a machine that is busy with other work.
const DEADLINE: Duration = Duration::from_secs(240);
const PAUSE: Duration = Duration::from_millis(500);

/// Any program started through [`command`](Self::command) is its administrator.
pub struct Cluster<'a> {
    engine: &'a Engine,
    name: String,
    folder: PathBuf,
    _delete: CleanUp,
}

/// Creates both clusters, does `work`, and deletes them however it ends. A failure leaves their logs in `logs`.
pub fn with_clusters(
    place: &Place,
    programs: Programs,
    logs: &Path,
    work: impl FnOnce(&Cluster, &Cluster) -> Result<()>,
) -> Result<()> {
    let (engine, image) = Engine::start(place, programs)?;
    let policy = engine.folder.join("audit-policy.yaml");
    fs::write(&policy, include_str!("../../kind/audit-policy.yaml"))?;
    fs::set_permissions(&policy, Permissions::from_mode(0o644))?;
    let config = include_str!("../../kind/cluster.yaml")
        .replace("AUDIT_POLICY", &policy.display().to_string());

    println!("creating two clusters on {image}");
    let clusters = [Cluster::name(&engine, "main")?, Cluster::name(&engine, "admin")?];
    let created = thread::scope(|scope| {
        let threads = clusters.each_ref().map(|one| scope.spawn(|| one.create(image, &config)));
        let outcomes = threads.map(|thread| thread.join().unwrap_or(Err(anyhow!("a panic"))));
        outcomes.into_iter().collect::<Result<()>>()
    });
    let outcome = created.and_then(|()| work(&clusters[0], &clusters[1]));
    if outcome.is_err() && !is_interrupted() {
        clusters.iter().for_each(|cluster| cluster.export_logs(logs));
    }
    outcome
}

impl<'a> Cluster<'a> {
    /// From here on it is deleted when this program ends. Its name is new, so that two runs can share an engine.
    fn name(engine: &'a Engine, role: &str) -> Result<Self> {
        let (name, folder) =
            (format!("watchkeep-{}-{role}", std::process::id()), engine.folder.join(role));
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        let mut delete = engine.command("sh");
        delete.args(["-c", r#"read -r _; kind delete cluster --quiet --name "$0""#, &name]);
        let _delete = CleanUp::start(delete.env("KUBECONFIG", folder.join("kubeconfig")))?;
        Ok(Self { engine, name, folder, _delete })
    }

    fn create(&self, image: &str, config: &str) -> Result<()> {
        // --retain keeps a node that fails, for its logs.
        let line = format!("create cluster --image={image} --config=- --wait=5m --retain");
        self.kind(&line).run_with_input(config)?;
        // This address works in the other cluster's Pods too.
        let (name, address) = (&self.name, self.address()?);
        self.kubectl(&format!("config set-cluster kind-{name} --server=https://{address}:6443"))
            .run()
            .map(drop)
    }

    fn export_logs(&self, logs: &Path) {
        let pods = self.kubectl("get pods,leases --all-namespaces").run();
        println!("{}", pods.unwrap_or_else(|error| error.to_string()));
        // On the offline image it writes the logs, and then fails for want of crictl.
        let folder = logs.join(&self.name);
        let exported = self.kind("export logs").arg(&folder).run();
        let events = self.kubectl("get events --all-namespaces").run();
        let _ = fs::write(folder.join("events.txt"), events.unwrap_or_default());
        match exported {
            Err(error) if !folder.join(self.node()).exists() => println!("no logs: {error:#}"),
            _ => println!("logs: {}", folder.display()),
        }
    }

    /// The name of the node's container.
    pub fn node(&self) -> String {
        format!("{}-control-plane", self.name)
    }

    /// The node's.
    pub fn address(&self) -> Result<String> {
        let format = "--format={{.NetworkSettings.Networks.kind.IPAddress}}";
        Ok(self.command("docker").args(["inspect", format, &self.node()]).run()?.trim().into())
    }

    pub fn programs(&self) -> &Programs {
        &self.engine.programs
    }

    /// A place for a file, which goes with the cluster.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, content.to_string()).with_context(|| format!("cannot write {path:?}"))?;
        Ok(path)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.path("kubeconfig")
    }

    /// A program with `KUBECONFIG` set, which runs in the cluster's folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.engine.command(program);
        command.env("KUBECONFIG", self.kubeconfig()).current_dir(&self.folder);
        command
    }

    fn words(&self, program: &str, line: &str) -> Command {
        let mut command = self.command(program);
        command.args(line.split_whitespace());
        command
    }

    /// `line` is split at spaces. Add an argument that may hold one with `arg`.
    pub fn kubectl(&self, line: &str) -> Command {
        self.words("kubectl", &format!("--request-timeout=60s --cache-dir=cache {line}"))
    }

    /// As [`kubectl`](Self::kubectl), for Helm.
    pub fn helm(&self, line: &str) -> Command {
        let mut command = self.words("helm", line);
        command.env("HOME", &self.folder);
        command
    }

    fn kind(&self, line: &str) -> Command {
        self.words("kind", &format!("{line} --name={}", self.name))
    }

    /// As [`kubectl`](Self::kubectl), for a program of the node's.
    pub fn on_node(&self, line: &str) -> Command {
        self.words("docker", &format!("exec {} {line}", self.node()))
    }

    /// Starts one of this machine's programs on the node, with these files beside it.
    pub fn start_on_node(&self, program: &str, files: &[PathBuf], flags: &str) -> Result<()> {
        let node = self.node();
        for file in files.iter().chain([&self.programs().path(program)?]) {
            self.words("docker", "cp --follow-link").arg(file).arg(format!("{node}:/opt")).run()?;
        }
        let line = format!("./{program} {flags} >/var/log/{program}.log 2>&1");
        let mut start = self.words("docker", &format!("exec --detach --workdir=/opt {node} sh -c"));
        start.arg(line).run().map(drop)
    }

    /// What `kubectl get` finds.
    pub fn get<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        let json = self.kubectl(&format!("get {what} --output=json")).run()?;
        serde_json::from_str(&json).with_context(|| format!("cannot read {what}"))
    }

    /// Gives the node an operator's image, and returns its unpacked size.
    pub fn load_binary(&self, binary: &Path, tag: &str) -> Result<usize> {
        let size = image::of_binary(binary, tag, &self.path("image.tar"))?;
        self.kind("load image-archive image.tar").run().map(|_| size)
    }

    /// Gives the node an image that only sleeps.
    pub fn load_sleeper(&self, tag: &str) -> Result<()> {
        let root = tempfile::tempdir()?;
        let mut stage =
            self.command(crate::repository("tests/in-cluster/kind/node-image/stage-program"));
        stage.arg("pause").arg(root.path()).run()?;
        image::write(root.path(), image::USER, &image::SLEEP, tag, &self.path("image.tar"))?;
        self.kind("load image-archive image.tar").run().map(drop)
    }
}

/// Repeats `check` until it passes. Fails at the deadline, or on Ctrl-C.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        ensure!(!is_interrupted(), "interrupted");
        match check() {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > DEADLINE => {
                return Err(error.context(format!("waited {DEADLINE:?} until {what}")));
            }
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

/// A folder under `target/kind` that `fill` has filled, now or in an earlier run with the same inputs.
fn cache(name: &str, inputs: &[u8], fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let parent = target_folder()?.join("kind");
    let folder = parent.join(format!("{name}-{}", &image::digest(inputs)[..12]));
    if !folder.exists() {
        fs::create_dir_all(&parent)?;
        let draft = tempfile::tempdir_in(parent)?;
        fill(draft.path())?;
        fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
        fs::rename(draft.keep(), &folder)?;
    }
    Ok(folder)
}
