//! The steps of `tests/soak/kind/run`, with the node in place of kind.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{image, node::Node, process::Run, repository};

pub fn run(node: &Node, binary: &Path, soak: &Path, duration: humantime::Duration) -> Result<()> {
    let archive = node.path("watchkeep.tar");
    image::of_binary(binary, image::TAG, &archive)?;
    node.load_image(&archive)?;
    let (local, admin) = (node.kubeconfig(), node.start_second_cluster()?);
    let mut install = node.command(repository("deploy/soak/install"));
    install.env("WATCHKEEP", binary).args([&local, &admin]).run()?;

    // The node can write nowhere else, so the report goes when it does.
    let mut soak = node.command(soak);
    soak.arg(format!("--duration={duration}")).arg("--report").arg(node.path("report"));
    soak.arg("--kubeconfig").arg(local).arg("--admin-kubeconfig").arg(admin);
    let refusal = String::from_utf8(soak.output()?.stdout)?;
    ensure!(refusal.contains("is not named kind-*"), "the context was not refused: {refusal}");
    ensure!(soak.arg("--any-context").status()?.success(), "the soak did not pass");

    let left = node
        .kubectl("get klusterlets,watchers,openstackversions,mccm --all-namespaces --output=name")
        .run()?;
    ensure!(left.is_empty(), "the soak left these behind: {left}");
    Ok(())
}
