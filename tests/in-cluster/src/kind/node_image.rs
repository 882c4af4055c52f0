//! A node image for kind, made from Debian's packages and this machine's Kubernetes. `kind/node-image` has its files.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{Engine, cache};
use crate::{image, process::Run, programs::Programs, repository};

pub const NAME: &str = "watchkeep-node:local";
const ARCHIVE: &str = "node.tar";
/// conda-forge's CoreDNS does not know the `disable` lines in kubeadm's Corefile.
const COREDNS: &str = "busybox grep -v disable /etc/coredns/Corefile >/dev/shm/Corefile; \
    exec coredns -conf /dev/shm/Corefile";

/// conda-forge's is too old for kubeadm's flags.
pub fn etcd() -> Result<PathBuf> {
    let named = env::var_os("TEST_ASSET_ETCD").unwrap_or("/opt/watchkeep-etcd/etcd".into());
    fs::canonicalize(&named).with_context(|| format!("cannot find {named:?}: run .ci/install"))
}

/// Returns an archive of the node's files.
pub fn make(programs: &Programs) -> Result<PathBuf> {
    let (recipe, search_path) =
        (repository("tests/in-cluster/kind/node-image"), programs.search_path()?);
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command.env("PATH", &search_path);
        command
    };
    let kubeadm = |line: &str| command("kubeadm".as_ref()).args(line.split(' ')).run();
    // conda-forge adds a suffix, which kubeadm would put in the images' tags.
    let version = kubeadm("version --output=short")?;
    let version = version.trim().split(['-', '+']).next().unwrap_or_default();
    let images = kubeadm(&format!("config images list --kubernetes-version={version}"))?;

    let inputs =
        [image::pack(&recipe)?, images.clone().into(), include_bytes!("node_image.rs").into()];
    let folder = cache("node", &inputs.concat(), |folder| {
        println!("making the node image, which takes a few minutes the first time");
        let root = folder.join("root");
        let pause = images.lines().find(|image| program_of(image) == "pause");
        let pause = pause.context("kubeadm names no pause image")?;
        command(&recipe.join("make-rootfs")).arg(&root).args([version, pause]).run()?;
        for name in images.lines() {
            let (program, files) = (program_of(name), tempfile::tempdir()?);
            let mut stage = command(&recipe.join("stage-program"));
            stage.env("TEST_ASSET_ETCD", etcd()?).arg(program).arg(files.path()).run()?;
            let (user, entrypoint) = match program {
                "pause" => (image::USER, &image::SLEEP[..]),
                "coredns" => ("0", &["/bin/busybox", "sh", "-c", COREDNS, "--"][..]),
                _ => ("0", &[][..]),
            };
            let archive = root.join(format!("kind/images/{program}.tar"));
            image::write(files.path(), user, entrypoint, name, &archive)?;
        }
        let mut tar = Command::new("tar");
        tar.args(["--create", "--file", ARCHIVE, "--directory=root", "."])
            .current_dir(folder)
            .run()?;
        Ok(fs::remove_dir_all(root)?)
    })?;
    Ok(folder.join(ARCHIVE))
}

pub fn import(engine: &Engine, archive: &Path) -> Result<()> {
    let settings = [
        r#"ENTRYPOINT ["/usr/local/bin/boot"]"#,
        "ENV container=docker",
        "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin",
    ];
    let mut import = engine.command("docker");
    import.arg("import").args(settings.map(|setting| format!("--change={setting}")));
    let id = import.arg(archive).arg(NAME).run()?;
    ensure!(id.starts_with("sha256:"), "docker import: {id}");
    Ok(())
}

/// `etcd`, for `registry/etcd:3.6`.
fn program_of(image: &str) -> &str {
    image.rsplit('/').next().and_then(|last| last.split(':').next()).unwrap_or(image)
}
