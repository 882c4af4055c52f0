use kube::{CustomResourceExt, core::crd::merge_crds};
use watchkeep::{Manager, Result, webhook::Conversion};

fn versions(manager: &mut Manager) -> Result<()> {
    manager.add_crd(merge_crds(vec![v1::Site::crd(), v2::Site::crd()], "v2")?);
    manager.add_conversion(Conversion::<v2::Site>::new().version(
        |old: v1::Site| Ok(v2::Site { metadata: old.metadata, spec: v2::Spec { replicas: old.spec.size } }),
        |new: v2::Site| Ok(v1::Site { metadata: new.metadata, spec: v1::Spec { size: new.spec.replicas } }),
    ));
    Ok(())
}
