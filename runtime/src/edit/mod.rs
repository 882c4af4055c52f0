//! Carries an edit of a typed object over to the JSON that the object was decoded from.
//!
//! A type's *view* of some JSON is what it writes after reading it. A view may lack fields, add defaults, rename
//! fields and reorder lists. So the edit is the difference between two views, and only that difference is made in the JSON.

mod compare;
mod merge;
mod pairing;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub(crate) use self::merge::Unclear;
use self::{
    compare::{is_equivalent, is_within, size},
    merge::Place,
};

/// How many JSON values an edit may decode to learn how its type reads, beside a multiple of the object's size.
const SPARE_DECODING: usize = 2_000_000;

/// Gives one type's view of some JSON, or `None` if the type cannot read it.
pub(crate) type View = fn(&Value) -> Option<Value>;

pub(crate) fn view<K: Serialize + DeserializeOwned>(json: &Value) -> Option<Value> {
    serde_json::to_value(K::deserialize(json).ok()?).ok()
}

/// Makes in `stored` the change from `before` to `after`, which are two objects of the type, as JSON.
///
/// `before` differs from the view of `stored` if an informer's transform has changed it. That difference is not written.
pub(crate) fn carry_over(
    view: View,
    stored: &Value,
    before: &Value,
    after: &Value,
) -> Result<Value, Unclear> {
    let whole = view(stored).ok_or(Unclear::ReadsBack)?;
    let wanted = Place::root(None).merge_whole(&whole, before, after)?;
    let result = through_type(view, stored, &whole, &wanted)?;
    let reads_back = view(&result).is_some_and(|read| is_equivalent(&read, &wanted));
    if reads_back { Ok(result) } else { Err(Unclear::ReadsBack) }
}

/// As [`carry_over`], where `stored` was read as one type and `after` is of another.
#[cfg(any(test, feature = "webhooks"))]
pub(crate) fn carry_across(
    from: View,
    to: View,
    stored: &Value,
    after: Value,
) -> Result<Value, Unclear> {
    use self::compare::{fill_in, hides, is_zero};

    let before = from(stored).ok_or(Unclear::ReadsBack)?;
    let mut result = through_type(from, stored, &before, &after)?;
    // The second type may model what the first does not, so it may read more than `after`.
    let reads_back = |result: &Value| {
        to(result).is_some_and(|read| is_within(&after, &read) || is_equivalent(&after, &read))
    };
    if reads_back(&result) {
        return Ok(result);
    }
    // The two types may have different defaults.
    fill_in(&mut result, &after);
    if reads_back(&result) {
        return Ok(result);
    }
    if hides(stored, &before, is_zero) { Err(Unclear::ReadsBack) } else { Ok(after) }
}

/// Whether two objects of the type, as JSON, are the same. A type such as `HashSet` writes its entries in any order.
pub(crate) fn is_same(view: View, one: &Value, other: &Value) -> bool {
    let has_no_order = || (0..16).any(|_| view(one).is_some_and(|again| again != *one));
    let is_alike = |one, other| is_within(one, other) && is_within(other, one);
    is_alike(one, other) || (is_equivalent(one, other) && has_no_order())
}

fn through_type(
    view: View,
    stored: &Value,
    before: &Value,
    after: &Value,
) -> Result<Value, Unclear> {
    let budget = Cell::new(SPARE_DECODING + 16 * size(stored));
    let read = |json: Option<Value>| {
        let json = json.unwrap_or_default();
        budget.set(budget.get().checked_sub(size(&json)).ok_or(Unclear::TooLarge)?);
        Ok(view(&json))
    };
    Place::root(Some(&read)).merge_whole(stored, before, after)
}
