//! How far a fetch of the binaries has come.

use std::{fmt, path::PathBuf};

pub(super) type Report<'a> = &'a (dyn Fn(Progress) + Sync);

/// A step of fetching the binaries. Displays as a line for a user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Another test or process is fetching them.
    Waiting,
    /// They are being installed from conda-forge.
    #[non_exhaustive]
    Installing {
        /// `micromamba`, `mamba` or `conda`.
        tool: PathBuf,
        /// The Kubernetes version.
        version: String,
    },
    /// The envtest bundle is being downloaded. Reported every 10 MiB.
    #[non_exhaustive]
    Downloading {
        /// How much has arrived.
        bytes: u64,
    },
    /// The bundle has passed its checksum and is being unpacked.
    Unpacking,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting => {
                write!(f, "waiting for another process to fetch the Kubernetes binaries")
            }
            Self::Installing { tool, version } => {
                write!(
                    f,
                    "installing Kubernetes {version} and etcd from conda-forge with {}",
                    tool.display()
                )
            }
            Self::Downloading { bytes } => {
                write!(f, "downloading the envtest bundle: {} MiB", bytes >> 20)
            }
            Self::Unpacking => write!(f, "unpacking the envtest bundle"),
        }
    }
}
