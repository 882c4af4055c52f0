//! Three releases of one operator, which moves its CRD from `v1alpha1` to `v1`. `docs/authors/versions.md` installs them.
//!
//! Real releases are separate builds. Here a flag chooses one.

use clap::Parser;
use kube::{CustomResourceExt, core::crd::merge_crds};
use watchkeep::{Logging, Manager, Result, Settings, flags, webhook::Conversion};

mod v1alpha1 {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(group = "shop.example.com", version = "v1alpha1", kind = "Site", namespaced)]
    pub struct Spec {
        pub size: u32,
    }
}

mod v1 {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(group = "shop.example.com", version = "v1", kind = "Site", namespaced)]
    pub struct Spec {
        pub replicas: u32,
    }
}

#[derive(Parser)]
struct Flags {
    /// Which release to be
    #[arg(long, value_parser = 1..=3)]
    release: i64,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    logging: Logging,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Flags { release, settings, logging } = flags::parse("shop");
    logging.init()?;
    let mut manager = Manager::builder(settings).name("shop").build().await?;
    match release {
        1 => manager.add_crd(v1alpha1::Site::crd()),
        2 => {
            manager.add_crd(merge_crds(vec![v1alpha1::Site::crd(), v1::Site::crd()], "v1")?);
            manager.add_conversion(Conversion::<v1::Site>::new().version(
                |old: v1alpha1::Site| {
                    let spec = v1::Spec { replicas: old.spec.size };
                    Ok(v1::Site { metadata: old.metadata, spec })
                },
                |new: v1::Site| {
                    let spec = v1alpha1::Spec { size: new.spec.replicas };
                    Ok(v1alpha1::Site { metadata: new.metadata, spec })
                },
            ));
        }
        _ => manager.add_crd(v1::Site::crd()),
    }
    Ok(manager.run().await?)
}
