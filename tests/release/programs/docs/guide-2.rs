use k8s_openapi::api::core::v1::Secret;
use watchkeep::{Informer, Manager, Query, Result};

fn our_secrets(manager: &Manager) -> Result<Informer<Secret>> {
    let ours = Query::all().namespace("web").labels("example.com/site".parse()?);
    Ok(manager.informers().of().matching(ours).start())
}
