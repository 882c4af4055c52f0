/// Whether an object has become what its spec asks for. The names are those of kstatus, and each text says why not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It has.
    Current,
    /// Not yet.
    InProgress(String),
    /// It is not expected to, unless somebody acts.
    Failed(String),
    /// It is being deleted.
    Terminating,
    /// Its status cannot be understood.
    Unknown(String),
}
