//! The real binary against real API servers, under the roles that it prints.

mod harness;

mod cluster_operator;
mod command_line;
mod crashes;
mod election;
mod endpoints;
mod klusterlet;
mod manifests;
mod multicluster_agent;
mod openstack_version;
mod process;
mod together;
mod watcher;
