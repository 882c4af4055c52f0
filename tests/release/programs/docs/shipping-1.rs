use k8s_openapi::api::core::v1::{Pod, Secret};
use watchkeep::manifests::{Rule, Verb};
use watchkeep::{Controller, Informer};

fn controller(pods: &Informer<Pod>) {
    let controller = Controller::named("drain").reconciles(pods).needs([
        Rule::on::<Pod>(&[Verb::Patch]), // for a finalizer
        Rule::on_subresource::<Pod>("eviction", &[Verb::Create]),
        Rule::on::<Secret>(&[Verb::Get]).named("pager").in_namespace("ops"),
    ]);
}
