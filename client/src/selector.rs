use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use crate::name::{is_dns_subdomain, is_word};

/// A label selector whose keys and values are known to be legal, so its text form is safe to send.
///
/// The default matches everything. Parse one (`"tier in (web,db),!canary".parse()`) or convert a
/// [`LabelSelector`]. It prints as Kubernetes prints it, with the terms sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    terms: BTreeSet<(String, Test)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Test {
    Equal(String),
    NotEqual(String),
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Greater(i64),
    Less(i64),
}

/// Why a label selector is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SelectorError {
    /// The text is not a label key.
    #[error("{0:?} is not a valid label key")]
    Key(String),
    /// The text is not a label value.
    #[error("{0:?} is not a valid label value")]
    Value(String),
    /// The operator is unknown.
    #[error("{0:?} is not a valid label selector operator")]
    Operator(String),
    /// The operator needs values and has none, or the reverse.
    #[error("operator {0} has the wrong number of values")]
    Values(String),
    /// The term is none of `k=v`, `k!=v`, `k in (a,b)`, `k notin (a,b)`, `k>1`, `k<1`, `k` and `!k`.
    #[error("cannot read the term {0:?}")]
    Term(String),
}

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.terms.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::Equal(wanted) => value == Some(wanted),
                Test::NotEqual(unwanted) => value != Some(unwanted),
                Test::In(set) => value.is_some_and(|value| set.contains(value)),
                Test::NotIn(set) => !value.is_some_and(|value| set.contains(value)),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Greater(bound) => number().is_some_and(|number| number > *bound),
                Test::Less(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// [`matches`](Self::matches) for the labels in an object's metadata.
    pub fn selects(&self, metadata: &ObjectMeta) -> bool {
        self.matches(metadata.labels.as_ref().unwrap_or(&BTreeMap::new()))
    }

    /// Selects what both select.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.terms.extend(other.terms);
        self
    }

    /// Whether it matches everything.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether `text` may be the value of a label.
    pub fn is_label_value(text: &str) -> bool {
        text.is_empty() || (text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_."))
    }

    fn push(&mut self, key: &str, test: Test) -> Result<(), SelectorError> {
        if !is_label_key(key) {
            return Err(SelectorError::Key(key.into()));
        }
        let illegal = |value: &&String| !Self::is_label_value(value);
        let bad = match &test {
            Test::Equal(value) | Test::NotEqual(value) => Some(value).filter(illegal),
            Test::In(set) | Test::NotIn(set) => set.iter().find(illegal),
            Test::Exists | Test::Absent | Test::Greater(_) | Test::Less(_) => None,
        };
        if let Some(value) = bad {
            return Err(SelectorError::Value(value.clone()));
        }
        self.terms.insert((key.into(), test));
        Ok(())
    }
}

fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(p, n)| (Some(p), n));
    !name.is_empty() && Selector::is_label_value(name) && prefix.is_none_or(is_dns_subdomain)
}

fn parse_term(term: &str) -> Option<(&str, Test)> {
    if let Some((head, values)) = term.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        let set = values.split(',').map(|value| value.trim().to_owned()).collect();
        return match head.trim_end().rsplit_once(char::is_whitespace)? {
            (key, "in") => Some((key, Test::In(set))),
            (key, "notin") => Some((key, Test::NotIn(set))),
            _ => None,
        };
    }
    if let Some((key, value)) = term.split_once("!=") {
        return Some((key, Test::NotEqual(value.trim().into())));
    }
    if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        return Some((key, Test::Equal(value.trim().into())));
    }
    for (sign, test) in [('>', Test::Greater as fn(_) -> _), ('<', Test::Less)] {
        if let Some((key, bound)) = term.split_once(sign) {
            // The bound must be a label value too, so it has no sign.
            let bound = Some(bound.trim()).filter(|bound| Selector::is_label_value(bound))?;
            return Some((key, test(bound.parse().ok()?)));
        }
    }
    match term.strip_prefix('!') {
        Some(key) => Some((key, Test::Absent)),
        None => (!term.is_empty()).then_some((term, Test::Exists)),
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut selector = Self::default();
        if text.trim().is_empty() {
            return Ok(selector);
        }
        let mut in_set = false;
        let between_terms = |c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        for term in text.split(between_terms).map(str::trim) {
            let (key, test) = parse_term(term).ok_or_else(|| SelectorError::Term(term.into()))?;
            selector.push(key.trim(), test)?;
        }
        Ok(selector)
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = SelectorError;

    fn try_from(source: &LabelSelector) -> Result<Self, SelectorError> {
        let mut selector = Self::default();
        for (key, value) in source.match_labels.iter().flatten() {
            selector.push(key, Test::Equal(value.clone()))?;
        }
        for term in source.match_expressions.iter().flatten() {
            let values: BTreeSet<String> = term.values.iter().flatten().cloned().collect();
            let test = match (term.operator.as_str(), values.is_empty()) {
                ("In", false) => Test::In(values),
                ("NotIn", false) => Test::NotIn(values),
                ("Exists", true) => Test::Exists,
                ("DoesNotExist", true) => Test::Absent,
                ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {
                    return Err(SelectorError::Values(term.operator.clone()));
                }
                _ => return Err(SelectorError::Operator(term.operator.clone())),
            };
            selector.push(&term.key, test)?;
        }
        Ok(selector)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |set: &BTreeSet<String>| Vec::from_iter(set.iter().cloned()).join(",");
        for (position, (key, test)) in self.terms.iter().enumerate() {
            if position > 0 {
                f.write_str(",")?;
            }
            match test {
                Test::Equal(value) => write!(f, "{key}={value}"),
                Test::NotEqual(value) => write!(f, "{key}!={value}"),
                Test::In(set) => write!(f, "{key} in ({})", joined(set)),
                Test::NotIn(set) => write!(f, "{key} notin ({})", joined(set)),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Greater(bound) => write!(f, "{key}>{bound}"),
                Test::Less(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_print_sorted_and_read_back() {
        let selector: Selector =
            " z notin (b, a), x.io/y == 1 ,!c, d, e!=f, g in(h),i=".parse().unwrap();
        let text = "!c,d,e!=f,g in (h),i=,x.io/y=1,z notin (a,b)";
        assert_eq!(selector.to_string(), text);
        assert_eq!(text.parse(), Ok(selector));
    }

    #[test]
    fn each_operator_selects_as_kubernetes_does() {
        let labels = BTreeMap::from([("a".to_owned(), "1".to_owned())]);
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["", "a", "!b", "a=1", "a!=2", "b!=1", "a in (1,2)", "b notin (1)"] {
            assert!(selects(text), "{text}");
        }
        for text in ["b", "!a", "a=2", "a!=1", "b in (1)", "a notin (1)", "a,b"] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["a,", "=b", "a b", "a in (b", "a on (b)", "a=b c", "A.io/b", "a/b/c", "é"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_cannot_smuggle_in_a_second_term() {
        let labels = BTreeMap::from([("a".to_owned(), "1,b=2".to_owned())]);
        let source = LabelSelector { match_labels: Some(labels), ..Default::default() };
        assert_eq!(Selector::try_from(&source), Err(SelectorError::Value("1,b=2".into())));
    }
}
