//! The real binary against real API servers, under the roles that it prints.

mod harness;

mod cluster_operator;
mod command_line;
mod crashes;
mod dry_run;
mod election;
mod endpoints;
mod klusterlet;
mod manifests;
mod multicluster_agent;
mod namespaces;
mod new;
mod openstack_version;
mod process;
mod together;
mod watcher;
