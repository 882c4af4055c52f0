use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
};

use serde::Serialize;

/// The text names this many objects of a finding. The JSON names all.
const OBJECTS_SHOWN: usize = 10;

/// What an upgrade would do. It prints as the text report, and serializes as the JSON one.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The worst first.
    pub findings: Vec<Finding>,
}

/// One thing that an upgrade would do, or that could not be judged.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub impact: Impact,
    /// What would happen.
    pub effect: Effect,
    /// The CRD, object, webhook, controller or namespace that it is about.
    pub subject: String,
    /// The fields, or the cause.
    pub detail: String,
    /// The keys of the stored objects that it hits.
    pub objects: Vec<String>,
}

/// How much a [`Finding`] matters, from the least up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Impact {
    /// Something changes, and nothing stops or is lost.
    Change,
    /// The plan is incomplete.
    Unjudged,
    /// Something stops, breaks or is lost.
    Disruption,
}

/// What a [`Finding`] says would happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Effect {
    /// Pods would restart.
    Restart,
    /// An object would be deleted and created again.
    Replace,
    /// An object would be deleted.
    Delete,
    /// The server would refuse the CRD.
    CrdRefusal,
    /// A version that is stored, served or named in `managedFields` would go.
    VersionLoss,
    /// Objects would break the schema.
    Invalid,
    /// Objects would lose a field that the schema lacks.
    Prune,
    /// Objects would not survive the conversion to the storage version.
    ConversionLoss,
    /// The release's types cannot read these objects.
    Undecodable,
    /// A webhook would refuse these objects.
    WebhookRefusal,
    /// This could not be judged.
    Unjudged,
    /// An object or a CRD would be created.
    Create,
    /// An object or a CRD would change.
    Update,
    /// Objects would get a new default.
    NewDefault,
    /// The program would get a right.
    RightGained,
    /// The program would lose a right.
    RightLost,
    /// The release no longer prints an object that is installed.
    Leftover,
}

impl Effect {
    /// The variants are in the order of their impact.
    fn impact(self) -> Impact {
        match self.cmp(&Self::Unjudged) {
            std::cmp::Ordering::Less => Impact::Disruption,
            std::cmp::Ordering::Equal => Impact::Unjudged,
            std::cmp::Ordering::Greater => Impact::Change,
        }
    }
}

/// Findings as they are made. Those that differ only in their objects become one.
#[derive(Default)]
pub(crate) struct Findings(BTreeMap<(Effect, String, String), BTreeSet<String>>);

impl Findings {
    pub fn add(&mut self, effect: Effect, subject: impl Display, detail: impl Display) {
        self.objects(effect, subject, detail);
    }

    pub fn hit(
        &mut self,
        effect: Effect,
        subject: impl Display,
        detail: impl Display,
        object: impl Display,
    ) {
        self.objects(effect, subject, detail).insert(object.to_string());
    }

    fn objects(
        &mut self,
        effect: Effect,
        subject: impl Display,
        detail: impl Display,
    ) -> &mut BTreeSet<String> {
        self.0.entry((effect, subject.to_string(), detail.to_string())).or_default()
    }
}

impl From<Findings> for Plan {
    fn from(findings: Findings) -> Self {
        let finding = |((effect, subject, detail), objects): ((Effect, _, _), _)| Finding {
            impact: effect.impact(),
            effect,
            subject,
            detail,
            objects: Vec::from_iter(objects),
        };
        Self { findings: findings.0.into_iter().map(finding).collect() }
    }
}

impl Plan {
    /// 0 with no findings. Otherwise 3 for a change, 4 if something was not judged, and 5 for a disruption.
    pub fn exit_code(&self) -> u8 {
        match self.findings.iter().map(|finding| finding.impact).max() {
            None => 0,
            Some(Impact::Change) => 3,
            Some(Impact::Unjudged) => 4,
            Some(Impact::Disruption) => 5,
        }
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.findings.is_empty() {
            return writeln!(f, "Nothing would change.");
        }
        for findings in self.findings.chunk_by(|one, other| one.impact == other.impact) {
            writeln!(
                f,
                "{}:",
                match findings[0].impact {
                    Impact::Disruption => "Disruptions",
                    Impact::Unjudged => "Not judged",
                    Impact::Change => "Changes",
                }
            )?;
            findings.iter().try_for_each(|finding| writeln!(f, "  {finding}"))?;
        }
        Ok(())
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { effect, subject, detail, objects, .. } = self;
        let effect = serde_json::json!(effect);
        let mut line = format!("{} {subject}", effect.as_str().unwrap_or_default());
        if !detail.is_empty() {
            line += &format!(": {detail}");
        }
        if !objects.is_empty() {
            let (shown, others) = objects.split_at(objects.len().min(OBJECTS_SHOWN));
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(", and {} more", others.len())
            };
            line += &format!(" ({}{more})", shown.join(", "));
        }
        // Objects' text must not reach a terminal as commands.
        f.write_str(&line.replace(char::is_control, " "))
    }
}
