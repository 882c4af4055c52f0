//! The forms that Kubernetes allows for names.

/// Whether `name` is a DNS subdomain, as the names of most objects must be.
pub fn is_dns_subdomain(name: &str) -> bool {
    let is_part = |part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    name.len() <= 253 && name.split('.').all(is_part)
}

/// Whether `text` consists of `edge` and `inner` characters, and starts and ends with the former.
pub(crate) fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}
