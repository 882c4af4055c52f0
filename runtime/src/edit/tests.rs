use std::collections::{BTreeMap, BTreeSet, HashSet};

use fastrand::Rng;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json, to_value};

use super::{Unclear, carry_across, carry_over, is_same, view};

fn edit<K: Serialize + DeserializeOwned>(
    stored: &Value,
    closure: impl FnOnce(&mut K),
) -> Result<Value, Unclear> {
    edit_transformed(stored, |_| {}, closure)
}

fn edit_transformed<K: Serialize + DeserializeOwned>(
    stored: &Value,
    transform: impl FnOnce(&mut K),
    closure: impl FnOnce(&mut K),
) -> Result<Value, Unclear> {
    let mut object = K::deserialize(stored).unwrap();
    transform(&mut object);
    let before = to_value(&object).unwrap();
    closure(&mut object);
    carry_over(view::<K>, stored, &before, &to_value(&object).unwrap())
}

fn five() -> u32 {
    5
}

/// It is slim, and it reorders, renames, fills in and leaves out.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Awkward {
    roles: BTreeSet<String>,
    hashed: HashSet<String>,
    plain: Vec<Entry>,
    sorted: BTreeSet<Entry>,
    named: Vec<Named>,
    by_key: BTreeMap<String, Entry>,
    #[serde(alias = "oldLimits")]
    limits: Limits,
    #[serde(skip_serializing_if = "Flags::is_unset")]
    flags: Flags,
    optional: Option<Entry>,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
struct Entry {
    id: u32,
    #[serde(default = "five")]
    weight: u32,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Named {
    name: String,
    #[serde(default, alias = "size")]
    count: u32,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Limits {
    low: u32,
    high: u32,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Flags {
    #[serde(skip_serializing_if = "Option::is_none")]
    on: Option<bool>,
}

impl Flags {
    fn is_unset(&self) -> bool {
        self.on.is_none()
    }
}

fn any_json(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(-2..3).into(),
        3 => rng.f64().into(),
        4 => ["", "a", "b"][rng.usize(..3)].into(),
        5 | 6 => (0..rng.u8(..4)).map(|_| any_json(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4))
            .map(|_| (["name", "type", "x", "y"][rng.usize(..4)], any_json(rng, depth - 1)))
            .collect(),
    }
}

/// Entries with values that no type here models. Their ids differ, and are in no order.
fn any_entries(rng: &mut Rng) -> Vec<Value> {
    let mut ids = Vec::from_iter(1..=rng.u32(1..5));
    rng.shuffle(&mut ids);
    let entry = |id| {
        let mut entry = json!({"id": id, "unseen": [id, any_json(rng, 2)]});
        if rng.bool() {
            entry["weight"] = rng.u32(4..7).into();
        }
        entry
    };
    ids.into_iter().map(entry).collect()
}

fn any_awkward(rng: &mut Rng) -> Value {
    let words = |rng: &mut Rng| {
        Value::from_iter((0..rng.u8(1..6)).map(|_| rng.char('a'..='e').to_string()))
    };
    let named = |entry: Value| {
        let count = if entry["id"] == 1 { "size" } else { "count" };
        json!({"name": entry["id"].to_string(), count: 1, "unseen": entry["unseen"]})
    };
    let mut stored = json!({
        "roles": words(rng), "hashed": words(rng), "plain": any_entries(rng), "sorted": any_entries(rng),
        "named": Value::from_iter(any_entries(rng).into_iter().map(named)),
        "by_key": {"k": any_entries(rng)[0]}, "flags": {"on": true, "unseen": 1},
        "optional": any_entries(rng)[0], "unseen": any_json(rng, 3),
    });
    if let Some(name) = [Some("limits"), Some("oldLimits"), None][rng.usize(..3)] {
        stored[name] = json!({"low": 1, "unseen": any_json(rng, 1)});
    }
    stored
}

/// One edit, made twice: in the type, and by hand in the JSON. The second is the oracle.
fn any_edit(rng: &mut Rng, field: usize, typed: &mut Awkward, json: &mut Value) {
    fn list<'a>(json: &'a mut Value, name: &str) -> &'a mut Vec<Value> {
        json[name].as_array_mut().unwrap()
    }
    let (choice, number) = (rng.u8(..4), rng.u32(100..200));
    match field {
        0 | 1 => {
            let name = ["roles", "hashed"][field];
            let word = rng.choice(list(json, name).iter()).unwrap().as_str().unwrap().to_owned();
            list(json, name).retain(|other| *other != word);
            _ = if field == 0 { typed.roles.remove(&word) } else { typed.hashed.remove(&word) };
        }
        2 => {
            let (at, entries) = (rng.usize(..typed.plain.len()), list(json, "plain"));
            match choice {
                0 => (typed.plain[at].weight, entries[at]["weight"]) = (number, number.into()),
                1 => (typed.plain[at].id, entries[at]["id"]) = (number, number.into()),
                2 => _ = (typed.plain.remove(at), entries.remove(at)),
                _ => {
                    typed.plain.reverse();
                    entries.reverse();
                    typed.plain.insert(at, Entry { id: number, weight: 1 });
                    entries.insert(at, json!({"id": number, "weight": 1}));
                }
            }
        }
        3 => {
            let (at, entries) = (rng.usize(..typed.sorted.len()), list(json, "sorted"));
            let entry = typed.sorted.take(&Entry::deserialize(&entries[at]).unwrap()).unwrap();
            match choice {
                0 => _ = entries.remove(at),
                _ => {
                    entries[at]["weight"] = number.into();
                    typed.sorted.insert(Entry { weight: number, ..entry });
                }
            }
        }
        4 => {
            let (at, entries) = (rng.usize(..typed.named.len()), list(json, "named"));
            let count = if entries[at]["size"].is_null() { "count" } else { "size" };
            (typed.named[at].count, entries[at][count]) = (number, number.into());
            typed.named.rotate_left(1);
            entries.rotate_left(1);
            if choice == 0 {
                _ = (typed.named.remove(0), entries.remove(0));
                typed.named.push(Named { name: "new".into(), count: 0 });
                entries.push(json!({"name": "new", "count": 0}));
            }
        }
        5 => {
            typed.by_key.get_mut("k").unwrap().id = number;
            json["by_key"]["k"]["id"] = number.into();
        }
        6 => {
            let name = if json["oldLimits"].is_null() { "limits" } else { "oldLimits" };
            (typed.limits.high, json[name]["high"]) = (number, number.into());
        }
        7 => (typed.flags.on, json["flags"]) = (None, json!({"unseen": 1})),
        _ => (typed.optional, json["optional"]) = (None, Value::Null),
    }
}

#[test]
fn an_edit_changes_what_the_closure_changed_and_nothing_else() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let stored = any_awkward(rng);
        let (mut expected, mut left) = (stored.clone(), Awkward::default());
        let result = edit(&stored, |typed: &mut Awkward| {
            for field in Vec::from_iter((0..9).filter(|_| rng.u8(..3) == 0)) {
                any_edit(rng, field, typed, &mut expected);
            }
            left = typed.clone();
        });
        assert_eq!(result.as_ref(), Ok(&expected), "seed {seed}, from {stored}");
        assert_eq!(Awkward::deserialize(&expected).unwrap(), left, "seed {seed}");
    }
}

#[test]
fn with_a_complete_view_the_result_is_the_edit_for_any_json() {
    #[derive(Deserialize, Serialize)]
    struct Slim {
        any: Value,
    }
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let [before, after, unseen] = [4; 3].map(|depth| any_json(rng, depth));
        let result = edit(&json!({"any": before, "unseen": unseen}), |slim: &mut Slim| {
            slim.any = after.clone()
        });
        assert_eq!(result, Ok(json!({"any": after, "unseen": unseen})), "seed {seed}");
    }
}

#[test]
fn several_edits_of_one_list_are_carried_over_exactly_or_refused() {
    let mut refusals = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let mut expected = json!({"plain": any_entries(rng)});
        let result = edit(&expected.clone(), |typed: &mut Awkward| {
            let entries = expected["plain"].as_array_mut().unwrap();
            let at = rng.usize(..entries.len());
            (typed.plain[at].weight, entries[at]["weight"]) = (100, 100.into());
            let (one, other) = (rng.usize(..entries.len()), rng.usize(..entries.len()));
            typed.plain.swap(one, other);
            entries.swap(one, other);
            if rng.bool() {
                _ = (typed.plain.remove(one), entries.remove(one));
            }
        });
        match result {
            Ok(result) => assert_eq!(result, expected, "seed {seed}"),
            Err(refusal) => {
                assert_eq!(refusal, Unclear::Entries(".plain".into()));
                refusals += 1;
            }
        }
    }
    assert!((1..1500).contains(&refusals), "{refusals}");
}

#[test]
fn an_entry_with_no_name_keeps_what_its_type_lacks() {
    #[derive(Deserialize, Serialize)]
    struct Spread {
        skew: u32,
    }
    let stored = json!([{"skew": 1, "domains": 3}, {"skew": 1, "domains": 4}]);
    let result = edit(&stored, |all: &mut Vec<Spread>| all[0].skew = 2);
    assert_eq!(result, Ok(json!([{"skew": 2, "domains": 3}, {"skew": 1, "domains": 4}])));

    let unclear = Err(Unclear::Entries(String::new()));
    assert_eq!(edit(&stored, |all: &mut Vec<Spread>| all.truncate(1)), unclear);
    let stored = json!([{"skew": 1, "domains": 3}, {"skew": 2, "domains": 4}]);
    assert_eq!(
        edit(&stored, |all: &mut Vec<Spread>| all.iter_mut().for_each(|one| one.skew += 1)),
        unclear
    );
}

#[test]
fn a_new_name_is_a_new_entry_unless_it_may_be_a_rename_that_would_lose_something() {
    let stored = json!([{"name": "a", "count": 1, "unseen": 1}]);
    let named = |count| move |all: &mut Vec<Named>| all[0] = Named { name: "b".into(), count };
    assert_eq!(edit(&stored, named(2)), Ok(json!([{"name": "b", "count": 2}])));
    assert_eq!(edit(&stored, named(1)), Err(Unclear::Entries(String::new())));
    assert_eq!(
        edit(&json!([{"name": "a", "count": 1}]), named(1)),
        Ok(json!([{"name": "b", "count": 1}]))
    );
}

#[test]
fn an_edit_that_the_type_would_not_read_back_is_refused() {
    #[derive(Deserialize, Serialize)]
    struct Port {
        #[serde(default = "some_five", skip_serializing_if = "Option::is_none")]
        port: Option<u32>,
    }
    fn some_five() -> Option<u32> {
        Some(5)
    }
    assert_eq!(
        edit(&json!({"port": 1}), |one: &mut Port| one.port = None),
        Err(Unclear::ReadsBack)
    );
}

#[test]
fn long_lists_are_edited_within_the_budget_and_too_much_tracing_is_refused() {
    let entries = Value::from_iter((0..10_000).rev().map(|id| json!({"id": id, "unseen": id})));
    let stored = json!({"plain": entries});
    let result =
        edit(&stored, |all: &mut Awkward| all.plain.iter_mut().for_each(|one| one.weight = 1));
    assert_eq!(result.unwrap()["plain"][9999], json!({"id": 0, "unseen": 0, "weight": 1}));

    let stored = json!({"sorted": entries, "unseen": "x".repeat(1 << 20)});
    assert_eq!(
        edit(&stored, |all: &mut Awkward| _ = all.sorted.pop_last()),
        Err(Unclear::TooLarge)
    );
}

#[test]
fn entries_that_a_transform_removed_keep_their_places_whatever_the_edit_does() {
    for (after, expected) in [
        (json!({"l": ["b", "d"]}), json!(["a", "b", "c", "d"])),
        (json!({"l": ["d", "b"]}), json!(["d", "a", "b", "c"])),
        (json!({"l": ["b", "c"]}), json!(["a", "b", "c"])),
        (json!({"l": []}), json!(["a", "c"])),
        (json!({}), json!(["a", "c"])),
    ] {
        let result =
            carry_over(view::<Value>, &json!({"l": ["a", "b", "c"]}), &json!({"l": ["b"]}), &after);
        assert_eq!(result, Ok(json!({"l": expected})));
    }
}

#[test]
fn what_a_transform_sorted_added_or_rewrote_is_not_written() {
    let stored = json!([{"name": "b", "count": 1, "unseen": 1}, {"name": "a", "count": 2}]);
    let result =
        edit_transformed(&stored, |all: &mut Vec<Named>| all.reverse(), |all| all[0].count = 3);
    assert_eq!(
        result,
        Ok(json!([{"name": "b", "count": 1, "unseen": 1}, {"name": "a", "count": 3}]))
    );

    let (stored, before) = (json!({"a": "long", "b": 1}), json!({"a": "l", "b": 1, "c": 1}));
    let result = carry_over(view::<Value>, &stored, &before, &json!({"a": "l", "c": 1, "d": 1}));
    assert_eq!(result, Ok(json!({"a": "long", "d": 1})));
}

#[test]
fn an_edit_of_entries_that_a_transform_made_unrecognisable_is_refused() {
    let result = carry_over(
        view::<Value>,
        &json!({"l": ["a", "b"]}),
        &json!({"l": ["A"]}),
        &json!({"l": []}),
    );
    assert_eq!(result, Err(Unclear::Entries(".l".into())));
}

#[test]
fn order_tells_two_objects_apart_only_if_their_type_has_one() {
    let (one, other) = (json!(["a", "b", "c", "d"]), json!(["d", "c", "b", "a"]));
    assert!(
        is_same(view::<HashSet<String>>, &one, &other)
            && !is_same(view::<Vec<String>>, &one, &other)
    );
}

#[test]
fn a_conversion_carries_over_what_it_did_not_change() {
    #[derive(Deserialize, Serialize)]
    struct Old {
        size: u32,
        parts: Vec<Entry>,
        #[serde(default)]
        level: u32,
    }
    #[derive(Deserialize, Serialize)]
    struct New {
        replicas: u32,
        pieces: Vec<Entry>,
        #[serde(default)]
        level: u32,
        status: Option<Value>,
    }
    #[derive(Deserialize, Serialize)]
    struct OtherDefault {
        #[serde(default = "five")]
        level: u32,
    }
    let stored =
        json!({"size": 2, "parts": [{"id": 1, "unseen": 1}], "unseen": 2, "status": {"up": true}});
    let Old { size, parts, level } = Old::deserialize(&stored).unwrap();
    let after = json!(New { replicas: size, pieces: parts, level, status: None });
    let expected = json!({"replicas": 2, "pieces": [{"id": 1, "unseen": 1}], "unseen": 2, "status": {"up": true}});
    assert_eq!(carry_across(view::<Old>, view::<New>, &stored, after), Ok(expected));
    let result =
        carry_across(view::<Old>, view::<OtherDefault>, &stored, json!(OtherDefault { level }));
    assert_eq!(result, Ok(json!({"level": 0, "unseen": 2, "status": {"up": true}})));
}
