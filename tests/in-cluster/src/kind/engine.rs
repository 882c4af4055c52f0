//! The Docker engine that runs kind's nodes: the machine's own, or one in private namespaces.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io::{BufRead, BufReader, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{cache, eventually, node_image};
use crate::{
    process::{CleanUp, Run},
    programs::Programs,
    repository,
};

/// kind's own image of the Kubernetes that the other tests run on.
const NODE_IMAGE: &str =
    "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";
/// The host's id of the private engine's root.
const FIRST_ID: u32 = 1_000_000;
const PACKAGES: &str = "docker.io containerd runc";
const NEEDED_OFFLINE: &str = "apt-get dpkg debootstrap unshare nsenter setpriv ip iptables busybox \
    kubeadm kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy coredns";

pub struct Engine {
    pub programs: Programs,
    search_path: OsString,
    /// For files that the engine must be able to read. It goes with the engine.
    pub folder: PathBuf,
    /// Of a process in the private engine's network.
    private: Option<u32>,
    _clean_up: CleanUp,
}

/// Which engine and node image to use.
#[derive(Args)]
pub struct Place {
    /// Make the Docker engine and the node image from packages, in private namespaces. Needs root and cgroup v1
    #[arg(long)]
    pub offline: bool,
    /// Use this node image, as for another Kubernetes. Default: kind's own for 1.34.3
    #[arg(long, value_name = "IMAGE", conflicts_with = "offline")]
    pub node_image: Option<String>,
}

impl Place {
    /// Fails before any build if the clusters could not be made.
    pub fn check(&self, also_needed: &str) -> Result<Programs> {
        let user = fs::metadata("/proc/self").context("it needs Linux")?.uid();
        let programs = Programs::find(&format!("kind kubectl prometheus {also_needed}"))?;
        if self.offline {
            ensure!(user == 0, "--offline needs root, to make namespaces and run containers");
            let is_v1 = Path::new("/sys/fs/cgroup/memory/tasks").exists();
            ensure!(is_v1, "--offline needs cgroup v1: use a Docker engine instead");
            Programs::find(NEEDED_OFFLINE)?;
            node_image::etcd()?;
        } else {
            let mut info = Command::new("docker");
            let answer = info.env("PATH", programs.search_path()?).args(["ps", "--quiet"]).run();
            answer
                .context("found no working Docker engine: start one, or use --offline as root")?;
        }
        Ok(programs)
    }
}

impl Engine {
    /// Returns the name of the node image too.
    pub fn start(place: &Place, programs: Programs) -> Result<(Self, &str)> {
        if !place.offline {
            let folder = shared_folder()?;
            let mut remove = Command::new("sh");
            remove.args(["-c", r#"read -r _; rm -rf "$0""#]).arg(&folder);
            return Ok((
                Self::new(programs, folder, None, CleanUp::start(&mut remove)?)?,
                place.node_image.as_deref().unwrap_or(NODE_IMAGE),
            ));
        }
        let (packages, image) = Self::prepare(&programs)?;
        let engine =
            Self::start_private(programs.preferring(&packages.join("usr/bin")), &packages)?;
        node_image::import(&engine, &image)?;
        Ok((engine, node_image::NAME))
    }

    /// Returns the engine's unpacked packages and the node's files, which are made once.
    pub fn prepare(programs: &Programs) -> Result<(PathBuf, PathBuf)> {
        let packages = cache("engine", PACKAGES.as_bytes(), |folder| {
            let script = format!(
                "apt-get download {PACKAGES} && for p in *.deb; do dpkg --extract $p . && rm $p; done"
            );
            Command::new("sh").args(["-ec", &script]).current_dir(folder).run().map(drop)
        })?;
        Ok((packages, node_image::make(programs)?))
    }

    fn start_private(programs: Programs, packages: &Path) -> Result<Self> {
        let (folder, mut log) = (shared_folder()?, tempfile::NamedTempFile::new()?);
        let mut script = Command::new(repository("tests/in-cluster/kind/engine"));
        script.env_clear().env("PATH", "/usr/sbin:/usr/bin").arg(&folder).arg(packages);
        script.arg(FIRST_ID.to_string()).stdout(Stdio::piped()).stderr(log.reopen()?);
        let mut running = CleanUp::start(&mut script)?;
        let started = (|| {
            let (mut line, child) = (String::new(), &mut running.0);
            BufReader::new(child.stdout.take().context("no pipe")?).read_line(&mut line)?;
            let process: u32 = line.trim().parse().context("its script has ended")?;
            for map in ["uid_map", "gid_map"] {
                fs::write(format!("/proc/{process}/{map}"), format!("0 {FIRST_ID} 65536"))?;
            }
            writeln!(child.stdin.as_mut().context("no pipe")?)?;
            let engine = Self::new(programs, folder, Some(process), running)?;
            eventually("the engine answers", || engine.command("docker").arg("info").run())?;
            anyhow::Ok(engine)
        })();
        started.with_context(|| {
            let said = std::io::read_to_string(log.as_file_mut() as &File).unwrap_or_default();
            format!("cannot start the engine: {}", said.lines().last().unwrap_or_default())
        })
    }

    fn new(
        programs: Programs,
        folder: PathBuf,
        private: Option<u32>,
        _clean_up: CleanUp,
    ) -> Result<Self> {
        Ok(Self { search_path: programs.search_path()?, programs, folder, private, _clean_up })
    }

    /// A program that can reach the engine and its containers.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match self.private {
            None => Command::new(program),
            Some(process) => {
                let mut command = Command::new("nsenter");
                command.arg(format!("--net=/proc/{process}/ns/net")).arg(program);
                // No proxy or Docker context of the user's may apply.
                command.env_clear().env("HOME", &self.folder);
                command.env("DOCKER_HOST", format!("unix://{}/docker.sock", self.folder.display()));
                command
            }
        };
        command.env("PATH", &self.search_path);
        command
    }
}

/// Others may pass through it but not list it. It is not under `/tmp`, which may be in memory.
fn shared_folder() -> Result<PathBuf> {
    let folder = tempfile::Builder::new().prefix("watchkeep-kind-").tempdir_in("/var/tmp")?.keep();
    fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
    Ok(folder)
}
