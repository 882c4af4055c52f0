//! What the queues of copies and reports hold.

use std::fmt;

use watchkeep::Key;

/// A kind that is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Project,
    WrappedSecret,
    WrappedConfigMap,
    WrappedComponent,
    AppConfig,
    Secret,
    Component,
}

impl Kind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Project => "VerrazzanoProject",
            Self::WrappedSecret => "MultiClusterSecret",
            Self::WrappedConfigMap => "MultiClusterConfigMap",
            Self::WrappedComponent => "MultiClusterComponent",
            Self::AppConfig => "MultiClusterApplicationConfiguration",
            Self::Secret => "Secret",
            Self::Component => "Component",
        }
    }

    pub fn is_wrapper(self) -> bool {
        !matches!(self, Self::Secret | Self::Component)
    }
}

/// A source and its copy: the key of the queues.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub kind: Kind,
    pub key: Key,
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.key)
    }
}
