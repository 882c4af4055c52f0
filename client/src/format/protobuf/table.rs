//! The messages of the built-in kinds, read from `table.txt` as they are first needed.

use std::{collections::HashMap, sync::LazyLock};

use parking_lot::Mutex;

/// The lines of each message, sorted by its name.
static SECTIONS: LazyLock<Vec<&str>> =
    LazyLock::new(|| include_str!("table.txt").split("\n\n").skip(1).collect());

pub(super) static STATUS: LazyLock<&Message> = LazyLock::new(|| named("meta.v1.Status"));
pub(super) static METADATA_ONLY: LazyLock<&Message> =
    LazyLock::new(|| named("meta.v1.PartialObjectMetadata"));
pub(super) static MANAGED_FIELDS_ENTRY: LazyLock<&Message> =
    LazyLock::new(|| named("meta.v1.ManagedFieldsEntry"));

/// No message contains itself, so the table bounds the depth of a decoding.
pub(super) struct Message {
    /// Without its package.
    pub name: &'static str,
    /// `None` unless the message is a kind.
    pub api_version: Option<&'static str>,
    /// By number.
    fields: Vec<Option<Field>>,
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    /// As JSON has it.
    pub name: &'static str,
    pub shape: Shape,
    pub of: Type,
}

/// The header of `table.txt` explains these.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    One,
    Nonzero,
    List,
    Map,
    Inline,
}

#[derive(Clone, Copy)]
pub(super) enum Type {
    String,
    Bool,
    Int32,
    Int64,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// JSON text inside a message.
    Json,
    /// A list of strings inside a message.
    Strings,
    Message(&'static Message),
}

impl Message {
    pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static Self> {
        let (name, _) = (SECTIONS.iter().map(|section| heading(section)))
            .find(|&(name, version)| version == Some(api_version) && short(name) == kind)?;
        Some(named(name))
    }

    #[cfg(test)]
    pub fn all_kinds() -> impl Iterator<Item = &'static Self> {
        let all = SECTIONS.iter().map(|section| named(heading(section).0));
        all.filter(|message| message.api_version.is_some())
    }

    #[inline]
    pub fn field(&self, number: u32) -> Option<&Field> {
        self.fields.get(number as usize)?.as_ref()
    }

    pub fn fields(&self) -> impl Iterator<Item = (u32, &Field)> {
        (0..).zip(&self.fields).filter_map(|(number, field)| Some((number, field.as_ref()?)))
    }

    /// Whether the message yields a field that JSON calls `name`.
    pub fn has(&self, name: &str) -> bool {
        self.api_version.is_some() && matches!(name, "apiVersion" | "kind")
            || self.fields().any(|(_, field)| match field {
                Field { shape: Shape::Inline, of: Type::Message(inner), .. } => inner.has(name),
                _ => field.name == name,
            })
    }
}

/// A message's full name and `apiVersion`.
fn heading(section: &str) -> (&str, Option<&str>) {
    let line = section.lines().next().unwrap_or_default();
    line.split_once(' ').map_or((line, None), |(name, version)| (name, Some(version)))
}

fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// Panics only on a malformed table, all of which a test reads.
fn named(name: &'static str) -> &'static Message {
    static READ: LazyLock<Mutex<HashMap<&str, &Message>>> = LazyLock::new(Mutex::default);
    if let Some(message) = READ.lock().get(name) {
        return message;
    }
    let place = SECTIONS.binary_search_by_key(&name, |section| heading(section).0);
    let section = SECTIONS[place.expect("the table has each message that it names")];
    let mut fields = Vec::new();
    for (number, field) in section.lines().filter_map(|line| line.strip_prefix('\t')).map(field) {
        fields.resize(number, None);
        fields.push(Some(field));
    }
    let message = Message { name: short(name), api_version: heading(section).1, fields };
    READ.lock().entry(name).or_insert_with(|| Box::leak(Box::new(message)))
}

fn field(line: &'static str) -> (usize, Field) {
    let [number, name, shape, of] = Vec::from_iter(line.split(' '))[..] else {
        panic!("{line:?} is not a field");
    };
    let shape = match shape {
        "one" => Shape::One,
        "nonzero" => Shape::Nonzero,
        "list" => Shape::List,
        "map" => Shape::Map,
        "inline" => Shape::Inline,
        _ => panic!("{shape:?} is not a shape"),
    };
    let of = match of {
        "string" => Type::String,
        "bool" => Type::Bool,
        "int32" => Type::Int32,
        "int64" => Type::Int64,
        "bytes" => Type::Bytes,
        "time" => Type::Time,
        "microtime" => Type::MicroTime,
        "quantity" => Type::Quantity,
        "intorstring" => Type::IntOrString,
        "json" => Type::Json,
        "strings" => Type::Strings,
        message => Type::Message(named(message)),
    };
    (number.parse().expect("a field begins with its number"), Field { name, shape, of })
}
