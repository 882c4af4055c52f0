use tokio::sync::watch;

use super::fence::Fence;

/// This replica's role. Without leader election it is the leader from the start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// It has seen no leader yet.
    Candidate,
    /// It has seen another replica lead.
    Standby,
    Leader,
}

/// Tells whether this replica leads. Made by [`Manager::leadership`](crate::Manager::leadership).
///
/// Without leader election, a manager leads from the moment that it runs.
#[derive(Clone, derive_more::Debug)]
#[debug("Leadership({})", self.is_leader())]
pub struct Leadership {
    pub(crate) role: watch::Receiver<Role>,
    pub(crate) fence: Fence,
}

impl Leadership {
    /// Whether it leads now. This reads the clock, so it is right even just after the process was frozen.
    pub fn is_leader(&self) -> bool {
        self.role.has_changed().is_ok()
            && *self.role.borrow() == Role::Leader
            && self.fence.is_open()
    }

    /// Waits until this replica has become the leader, which may be never. Cancelling changes nothing.
    pub async fn acquired(&self) {
        if self.role.clone().wait_for(|role| *role == Role::Leader).await.is_err() {
            std::future::pending().await
        }
    }
}
