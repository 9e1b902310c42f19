//! Records that were fetched ahead, for code that asks a reader for them one at a time.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Reader;
use super::fetch::{Stored, fetch};
use crate::catalog::{Plan, plan};
use crate::{Id, Result};

/// Shared by a reader and its clones.
#[derive(Default)]
pub(super) struct Loans(RwLock<Vec<Arc<Lent>>>);

struct Lent {
    /// Plans, one after another.
    records: Vec<Stored>,
    positions: HashMap<Id, usize>,
}

/// While this lives, the reader uses the lent records and does not request them again.
pub(crate) struct Loan<'a> {
    loans: &'a Loans,
    lent: Option<Arc<Lent>>,
}

impl Loans {
    /// The plan for `id`, if it is among those that are lent.
    pub(super) fn plan_of(&self, id: Id) -> Option<Vec<Stored>> {
        let plan_in = |lent: &Arc<Lent>| {
            Some(plan::last_of(&lent.records[..=*lent.positions.get(&id)?]).to_vec())
        };
        self.0.read().iter().find_map(plan_in)
    }
}

impl Reader {
    /// The plans of those `ids` for which the store would be asked, one after another.
    pub fn routes_ahead(&self, ids: impl IntoIterator<Item = Id>) -> Result<Plan> {
        let is_at_hand = |id| self.at_hand.as_ref().is_some_and(|it| it.len_of(id).is_some());
        let routes = ids.into_iter().filter(|id| !is_at_hand(*id)).map(|id| self.route(id));
        Ok(routes.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Lends the reader what was fetched for [`Self::routes_ahead`].
    pub fn lend(&self, records: Vec<Stored>) -> Loan<'_> {
        let lent = (!records.is_empty()).then(|| {
            let positions = records.iter().map(|it| it.entry.header.id).zip(0..).collect();
            Arc::new(Lent { records, positions })
        });
        lent.iter().for_each(|lent| self.loans.0.write().push(lent.clone()));
        Loan { loans: &self.loans, lent }
    }

    /// Begins to fetch a few small records together, and lends them to the reader.
    pub fn fetch_ahead(&self, ids: impl IntoIterator<Item = Id>) -> Result<Loan<'_>> {
        Ok(self.lend(fetch(self.storage(), vec![self.routes_ahead(ids)?]).remove(0)))
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some(lent) = &self.lent {
            self.loans.0.write().retain(|other| !Arc::ptr_eq(other, lent));
        }
    }
}
