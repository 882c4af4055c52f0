//! Which partitions each replica should hold. Replicas with the same view work out the same answer.

use std::collections::BTreeSet;

use crate::partitions::Partition;

/// Divides `count` partitions evenly among members that now claim these, and moves as few as that allows.
///
/// A member keeps what it was given while the others act on the answer, in whichever order.
pub(super) fn assign(count: u16, claims: &[&BTreeSet<Partition>]) -> Vec<BTreeSet<Partition>> {
    let Some(share) = usize::from(count).checked_div(claims.len()) else { return Vec::new() };
    let mut is_taken = vec![false; count.into()];
    // The first to claim a partition counts as its holder.
    let mut take = |partition: &Partition| {
        is_taken
            .get_mut(usize::from(*partition))
            .is_some_and(|taken| !std::mem::replace(taken, true))
    };
    let mut held = Vec::from_iter(
        claims.iter().map(|claims| Vec::from_iter(claims.iter().copied().filter(&mut take))),
    );
    let mut free = Vec::from_iter((0..count).filter(take));

    // The remainder goes first to those who have more than a share already.
    let mut order = Vec::from_iter(0..claims.len());
    order.sort_by_key(|&member| held[member].len() <= share);
    let mut quotas = vec![share; claims.len()];
    order.iter().take(usize::from(count) % claims.len()).for_each(|&member| quotas[member] += 1);
    for (held, &quota) in held.iter_mut().zip(&quotas) {
        free.extend(held.drain(quota.min(held.len())..));
    }
    free.sort_unstable();
    let mut free = free.into_iter();
    let fill = |(held, quota): (Vec<_>, usize)| {
        held.iter().copied().chain(free.by_ref().take(quota - held.len())).collect()
    };
    held.into_iter().zip(quotas).map(fill).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assigned(count: u16, claims: &[BTreeSet<Partition>]) -> Vec<BTreeSet<Partition>> {
        assign(count, &Vec::from_iter(claims))
    }

    #[test]
    fn a_join_or_a_leave_is_even_moves_the_least_and_stays_put_as_members_act() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let count = rng.u16(1..100);
            let mut claims = assigned(count, &vec![BTreeSet::new(); rng.usize(2..12)]);
            let (at, is_join) = (rng.usize(..claims.len()), rng.bool());
            let mut left = BTreeSet::new();
            if is_join {
                claims.insert(at, BTreeSet::new())
            } else {
                left = claims.remove(at)
            }
            let target = assigned(count, &claims);
            let sizes = Vec::from_iter(target.iter().map(BTreeSet::len));
            assert!(sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1);
            assert_eq!(
                (sizes.iter().sum::<usize>(), BTreeSet::from_iter(target.iter().flatten()).len()),
                (count.into(), count.into())
            );
            let moved: usize =
                target.iter().zip(&claims).map(|(new, old)| new.difference(old).count()).sum();
            assert_eq!(moved, if is_join { usize::from(count) / claims.len() } else { left.len() });

            while claims != target {
                let (member, partition) = (rng.usize(..claims.len()), rng.u16(..count));
                if !target[member].contains(&partition) {
                    claims[member].remove(&partition);
                } else if !claims.iter().any(|claims| claims.contains(&partition)) {
                    claims[member].insert(partition);
                } else {
                    continue;
                }
                let again = assigned(count, &claims);
                let is_kept =
                    |(claims, (before, now)): (&BTreeSet<_>, (&BTreeSet<_>, &BTreeSet<_>))| {
                        claims.intersection(before).all(|p| now.contains(p))
                    };
                assert!(claims.iter().zip(target.iter().zip(&again)).all(is_kept), "{claims:?}");
            }
        }
    }
}
